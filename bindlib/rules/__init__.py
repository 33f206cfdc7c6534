"""The bodies of the workflow's rules."""
