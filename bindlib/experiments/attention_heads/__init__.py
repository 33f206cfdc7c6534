"""Which heads carry each mechanism."""
