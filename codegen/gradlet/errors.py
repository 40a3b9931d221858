"""The one exception that users see."""


class GradletError(Exception):
    """Bad input or a missing tool. The message names the cause and, where there is one, the remedy."""
