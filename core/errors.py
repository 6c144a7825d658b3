"""The errors that looktwice raises on purpose. Their messages are written for the user."""


class LooktwiceError(Exception):
    """The base of every error that looktwice raises on purpose. `str(error)` is fit to show to an operator."""


class InputError(LooktwiceError, ValueError):
    """An image, a mask, a folder or an option is wrong. Sending it again cannot help."""


class UnknownExamplesError(LooktwiceError):
    """A request named its supports by key, and this replica does not hold them. The client sends them again."""

    def __init__(self) -> None:
        super().__init__("this server does not hold the supports of that SUPPORT_KEY: send them again")


class ModelError(LooktwiceError):
    """The model or the server gave no answer, or none in time. The input may be fine, and the part has not passed."""


class UnavailableError(ModelError):
    """The server is down, stopping or overloaded. Asking again may help."""


class QueueFullError(UnavailableError):
    """Too many requests, or too many bytes, are waiting on the server."""


class DroppedError(UnavailableError):
    """The server gave a request up: it was `late`, or else its caller had gone."""

    def __init__(self, late: bool) -> None:
        super().__init__("the request's timeout expired" if late else "the request was cancelled")
        self.late = late
