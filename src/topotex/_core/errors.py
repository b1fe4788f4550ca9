"""The exception type for invalid input."""


class TopotexError(ValueError):
    """Invalid or unsupported input. The message names the cause and is meant for end users."""
