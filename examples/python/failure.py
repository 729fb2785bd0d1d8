"""The example's own error."""


class Failure(Exception):
    """Bad input or a failed check. The command prints it, and exits with status 1."""
