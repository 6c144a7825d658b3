"""Reaching a server: certificates, a gateway's headers, and trying again."""

import os
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ..core.errors import InputError, QueueFullError, UnavailableError
from . import calls

PATIENCE = 120.0  # Seconds to keep trying a server that is away, by default.
FIRST_CONTACT = 3.0  # Likewise for one that has never answered, whose address may be wrong.
FIRST_PAUSE = 0.05
LONGEST_PAUSE = 2.0

T = TypeVar("T")


@dataclass(frozen=True)
class Tls:
    """The PEM files for a TLS connection, as in `Client(url, tls=Tls("ca.pem"))`.

    Attributes:
        ca: The authority that signed the server's certificate. Without it, gRPC's own roots are trusted.
        certificate: The client's own certificate, for a server that asks for one (mutual TLS).
        key: That certificate's private key.
    """

    ca: str | os.PathLike[str] | None = None
    certificate: str | os.PathLike[str] | None = None
    key: str | os.PathLike[str] | None = None

    @classmethod
    def from_environment(cls) -> "Tls | None":
        """The files in LOOKTWICE_TLS_CA, LOOKTWICE_TLS_CERTIFICATE and LOOKTWICE_TLS_KEY, or None if none is set."""
        files = [os.environ.get(f"LOOKTWICE_TLS_{name}") or None for name in ("CA", "CERTIFICATE", "KEY")]
        return cls(*files) if any(files) else None

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments for tritonclient's `InferenceServerClient`. A missing file raises `InputError`."""
        if bool(self.certificate) != bool(self.key):
            raise InputError("mutual TLS needs both a certificate and its key")
        for file in filter(None, (self.ca, self.certificate, self.key)):
            if not Path(file).is_file():
                raise InputError(f"the TLS file {file} does not exist")
        return {
            "ssl": True,
            "root_certificates": self.ca,
            "certificate_chain": self.certificate,
            "private_key": self.key,
        }


def headers_from_environment() -> dict[str, str]:
    """LOOKTWICE_HEADERS has a `Name: value` on each line."""
    lines = [line.partition(":") for line in os.environ.get("LOOKTWICE_HEADERS", "").splitlines() if line.strip()]
    if not all(colon for _, colon, _ in lines):
        raise InputError('each line of LOOKTWICE_HEADERS must read "Name: value"')
    return {name.strip(): value.strip() for name, _, value in lines}


class Retrying:
    """Requests change nothing on the server, so one that met a full queue or a restart is simply sent again.

    All calls share one clock. Once the server has been away for `patience` seconds, each call tries only once, so that
    a folder of images does not wait that long for every one of them.
    """

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._reached = False
        self._away_since: float | None = None
        self._last_failure = 0.0

    def __call__(self, attempt: Callable[[float], T], deadline: float) -> T:
        """`attempt` is given the seconds that are left until `deadline`, a reading of `time.monotonic`."""
        pause = FIRST_PAUSE
        if time.monotonic() - self._last_failure > max(self._patience, 2 * LONGEST_PAUSE):
            self._away_since = None  # After so long, a failure is a new outage.
        while True:
            try:
                result = attempt(max(1e-3, deadline - time.monotonic()))
            except UnavailableError as error:
                self._reached |= isinstance(error, QueueFullError)
                if time.monotonic() + pause > min(self._note_failure(), deadline):
                    raise
                calls.current().sleep(pause * random.uniform(0.5, 1))
                pause = min(2 * pause, LONGEST_PAUSE)
            else:
                self._reached = True
                self._away_since = None
                return result

    def _note_failure(self) -> float:
        """Returns the moment at which to stop retrying."""
        now = self._last_failure = time.monotonic()
        since = self._away_since = self._away_since or now
        return since + (self._patience if self._reached else min(FIRST_CONTACT, self._patience))
