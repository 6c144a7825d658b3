"""The errors that looktwice raises on purpose. Their messages are written for the user."""


class LooktwiceError(Exception):
    """Something that the message explains, with no need for a traceback."""


class InputError(LooktwiceError, ValueError):
    """An image, a mask, a folder or an option is wrong. Sending it again cannot help."""


class ModelError(LooktwiceError):
    """The model or the server could not answer."""
