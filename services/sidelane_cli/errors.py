class CommandError(Exception):
    """A failure that the user can fix. It is printed as one line, without a traceback."""
