"""What each `bindlib` command does."""
