"""The errors that looktwice raises on purpose. Their messages are written for the user."""


class LooktwiceError(Exception):
    """Something that the message explains, with no need for a traceback."""


class InputError(LooktwiceError, ValueError):
    """An image, a mask, a folder or an option is wrong. Sending it again cannot help."""


class UnknownExamplesError(LooktwiceError):
    """A request named its supports by key, and this replica does not hold them. The client sends them again."""

    def __init__(self) -> None:
        super().__init__("this server does not hold the supports of that SUPPORT_KEY: send them again")


class ModelError(LooktwiceError):
    """The model or the server could not answer."""


class UnavailableError(ModelError):
    """The server is down, stopping or overloaded. Asking again may help."""
