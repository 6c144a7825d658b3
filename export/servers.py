"""How a change to a repository and the servers that are running on it talk, through files alone.

.staging/.proposed/NAME.RELEASE   the change asks every server to load this release and check its answers
servers/ID.json                   one server's verdicts
servers/ID.lock                   locked for as long as that server runs
"""

import json
import secrets
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ..core.errors import ModelError
from ..core.store import manifest

FOLDER = "servers"
PROPOSED = ".staging/.proposed"
VERDICT_SECONDS = 1800  # Far more than a server takes. It ends the wait for one that has been suspended.

Verdicts = Mapping[str, str | None]  # For each NAME.RELEASE: why it was refused, or None if it was accepted.


def proposed(repository: Path) -> list[str]:
    """The releases that a change is waiting to serve, each as NAME.RELEASE."""
    return sorted(marker.name for marker in (repository / PROPOSED).glob("*"))


def approve(repository: Path, releases: Sequence[str]) -> int:
    """Wait until every running server has accepted these releases, and return the number of those servers.

    Raises with a server's own reason if it refuses one. Call it inside `releases.changing`, which ends the proposal.
    """
    (repository / PROPOSED).mkdir(exist_ok=True)
    for release in releases:
        (repository / PROPOSED / release).touch()
    deadline = time.monotonic() + VERDICT_SECONDS
    while True:
        running, undecided = _running(repository), []
        for server, verdicts in running.items():
            for release in releases:
                if release not in verdicts:
                    undecided.append(server)
                elif verdicts[release]:
                    raise ModelError(f"nothing has changed: the server {server} refused {release}: {verdicts[release]}")
        if not undecided:
            return len(running)
        if time.monotonic() > deadline:
            raise ModelError(f"nothing has changed: the server {undecided[0]} has not checked the release. See its log")
        time.sleep(0.1)


@contextmanager
def registered(repository: Path) -> Iterator[Callable[[Verdicts], None]]:
    """Count as a running server. Yields the function that publishes its verdicts."""
    folder = repository / FOLDER
    folder.mkdir(exist_ok=True)
    server = f"{socket.gethostname().partition('.')[0]}-{secrets.token_hex(3)}"
    report = folder / f"{server}.json"

    def publish(verdicts: Verdicts) -> None:
        manifest.replace_file(report, json.dumps(verdicts, indent=2))

    try:
        with _lock(report):
            publish({})
            yield publish
    finally:
        _forget(report)


def _running(repository: Path) -> dict[str, Verdicts]:
    """The verdicts of each server that is running. The files of one that was killed are removed."""
    found = {}
    for report in (repository / FOLDER).glob("*.json"):
        try:
            with _lock(report).acquire(blocking=False):
                _forget(report)
        except Timeout:
            with suppress(FileNotFoundError):  # It has just stopped.
                found[report.stem] = json.loads(report.read_bytes())
    return found


def _lock(report: Path) -> FileLock:
    # Any user may open it, since the server and the export need not run as the same one.
    return FileLock(report.with_suffix(".lock"), mode=0o666)


def _forget(report: Path) -> None:
    for file in (report, report.with_suffix(".lock")):
        with suppress(OSError):
            file.unlink()
