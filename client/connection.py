"""Reaching a server: certificates, a gateway's headers, and trying again."""

import os
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ..core.errors import InputError, UnavailableError

FIRST_CONTACT = 3.0  # Seconds to keep trying a server that has never answered.

T = TypeVar("T")


@dataclass(frozen=True)
class Tls:
    """PEM files. Without `ca`, gRPC's own roots are trusted. `certificate` and `key` are for mutual TLS."""

    ca: str | os.PathLike[str] | None = None
    certificate: str | os.PathLike[str] | None = None
    key: str | os.PathLike[str] | None = None

    @classmethod
    def from_environment(cls) -> "Tls | None":
        files = [os.environ.get(f"LOOKTWICE_TLS_{name}") or None for name in ("CA", "CERTIFICATE", "KEY")]
        return cls(*files) if any(files) else None

    def arguments(self) -> dict[str, Any]:
        """For tritonclient."""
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

    All calls share one clock: once the server has been away for `patience` seconds, they fail without waiting.
    """

    def __init__(self, patience: float) -> None:
        self._patience, self._reached, self._away_since = patience, False, None

    def __call__(self, call: Callable[[float], T], timeout: float) -> T:
        """`call` is given the seconds that are left."""
        started, pause = time.monotonic(), 0.05
        while True:
            try:
                result = call(max(1e-3, started + timeout - time.monotonic()))
            except UnavailableError as error:
                now = time.monotonic()
                self._reached |= "queue size" in str(error)
                self._away_since = since = self._away_since or now
                give_up = since + self._patience if self._reached else started + min(FIRST_CONTACT, self._patience)
                if now + pause > min(give_up, started + timeout):
                    raise
                time.sleep(pause * random.uniform(0.5, 1))
                pause = min(2 * pause, 2.0)
            else:
                self._reached, self._away_since = True, None
                return result
