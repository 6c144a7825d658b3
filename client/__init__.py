"""Call looktwice models: on a Triton server with `Client` or `AsyncClient`, or in process with `Embedded`.

    from looktwice.client import Client

    with Client("127.0.0.1:8001") as client:
        print(client.classify("part.png").label)
        print(client.inspect("part.png", [("example.png", "example-mask.png")]).verdict)

A single call that fails raises a `LooktwiceError`. In a stream, a `Failure` takes the answer's place.
"""

from ..core.errors import InputError, LooktwiceError, ModelError
from ..core.imaging.masks import Box
from ..core.results import Classification, Failure, Finding, Inspection, Region
from ..dataset.examples import Support
from .asynchronous import AsyncClient
from .connection import Tls
from .embedded import Embedded
from .remote import Client

__all__ = [
    "AsyncClient",
    "Box",
    "Classification",
    "Client",
    "Embedded",
    "Failure",
    "Finding",
    "InputError",
    "Inspection",
    "LooktwiceError",
    "ModelError",
    "Region",
    "Support",
    "Tls",
]
