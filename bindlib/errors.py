"""The one exception that bindlib raises on purpose."""


class BindlibError(Exception):
    """A fault that the user can mend. Its message names the cause and the remedy."""
