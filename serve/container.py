"""The container's command: `python3 -m looktwice.serve.container REPOSITORY tritonserver [FLAG...]`.

It supervises that Triton until SIGTERM. Everything is logged to standard output, where Docker keeps it.
"""

import os
import signal
import sys
from pathlib import Path

from ..core.errors import LooktwiceError
from ..core.store import manifest
from .supervisor import Supervisor
from .triton import Launch
from .workspace import workspace

HTTP_PORT = 8000  # On loopback, for the supervisor and the probe alone.
STOP_SECONDS = 60  # The deployment files allow 70.


def main(repository: Path, command: list[str]) -> None:
    # Each release imports its own copy of looktwice, so the image's stays out of Triton's Python.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    launch = Launch(command, environment, http_port=HTTP_PORT, stop_seconds=STOP_SECONDS)
    manifest.read(repository, "repository")
    with workspace() as folder:
        supervisor = Supervisor(repository, launch, folder, log=_print)
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, lambda *_: supervisor.stop())
        supervisor.run()


def _print(line: str) -> None:
    print(f"{line}\n", end="", flush=True)  # In one write, since two threads log.


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), sys.argv[2:])
    except LooktwiceError as error:
        sys.exit(f"error: {error}")
