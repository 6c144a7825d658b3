"""One run of `tritonserver`: its processes, and what its log says about the models that it could not load."""

import ctypes
import os
import re
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from ..core.errors import ModelError
from . import workspace
from .api import HOST, Api

FLAGS = (
    "--model-control-mode=poll",  # This mode refuses load and unload calls from the network.
    "--repository-poll-secs=1",
    "--exit-on-error=false",
    "--strict-readiness=false",  # Or one refused release would leave the whole server "not ready".
    "--disable-auto-complete-config",
    # Allow the client's keep-alive pings, and notice a client that has vanished.
    "--grpc-http2-min-recv-ping-interval-without-data=10000",
    "--grpc-http2-max-pings-without-data=0",
    "--grpc-keepalive-time=30000",
    "--grpc-keepalive-timeout=20000",
)
LOAD_ERROR = re.compile(r"(?:failed to load|Poll failed for model directory) '([^']+)'(?: version \d+)?: (.*)")
NO_CONFIG = "failed to open text file"  # Said once a second of each folder that `LiveFolder` leaves without a config.
_PR_SET_PDEATHSIG = 1


class TritonFailure(ModelError):
    """Triton has died or is stuck, and must be started again."""


@dataclass(frozen=True)
class Launch:
    """How to run one build of Triton. The repository, the HTTP port and `FLAGS` are added to `command`."""

    command: Sequence[str]
    environment: Mapping[str, str]
    http_port: int
    stop_seconds: int  # How long running requests may take to finish when the server is stopped.


class Triton:
    """Starts at once. It ends with the thread that made it, so that killing the supervisor leaves no server behind."""

    def __init__(self, launch: Launch, models: Path, log: Callable[[str], object]) -> None:
        self.api = Api(launch.http_port)
        self.load_errors: dict[str, str] = {}  # By folder.
        self.without_config: set[str] = set()
        self._launch, self._workspace = launch, models.parent
        self._steps: dict[psutil.Process, str] = {}
        self._last_lines: deque[str] = deque(maxlen=3)
        command = [
            *launch.command,
            *FLAGS,
            f"--model-repository={models}",
            f"--http-address={HOST}",
            f"--http-port={launch.http_port}",
            f"--exit-timeout-secs={launch.stop_seconds}",
            f"--backend-config=python,shm-region-prefix-name={workspace.region_prefix(self._workspace)}",
        ]
        prctl = ctypes.CDLL(None).prctl
        self.process = subprocess.Popen(
            command,
            env=launch.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
        self._reader = threading.Thread(target=self._read_log, args=[log], daemon=True)
        self._reader.start()

    def watch(self, release: str) -> None:
        """From now on, `check_processes` covers the Python steps of this loaded release."""
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self.process.pid).children():
                with suppress(psutil.NoSuchProcess):
                    if step := re.search(rf"(?<![\w-]){re.escape(release)}\.[a-z]+", " ".join(child.cmdline())):
                        self._steps[child] = step[0]

    def unwatch(self, release: str) -> None:
        self._steps = {child: step for child, step in self._steps.items() if not step.startswith(f"{release}.")}

    def check_processes(self) -> None:
        """Raise if Triton or a watched step has died or been paused. Triton itself would stay "ready".

        A pause counts, however short: Triton gives up on a silent step, and aborts when that step wakes.
        """
        if (status := self.process.poll()) is not None:
            self._reader.join(1)
            ending = f"was ended by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
            raise TritonFailure(f"Triton (process {self.process.pid}) {ending}. Its log ends: {self._tail()}")
        processes = {psutil.Process(self.process.pid): "Triton"}
        processes |= {child: f"the step {step}" for child, step in self._steps.items()}
        for process, name in processes.items():
            state = _state(process)
            if state == psutil.STATUS_STOPPED:
                raise TritonFailure(f"{name} (process {process.pid}) was paused")
            if state in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD) and process in self._steps:
                raise TritonFailure(f"{name} (process {process.pid}) died")

    def stop(self, gently: bool) -> None:
        """End Triton and its steps, and free their shared memory. `gently` lets running requests finish."""
        if gently:
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(self._launch.stop_seconds + 5)
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)  # Triton leads its own process group, with its steps.
        self.process.wait()
        self._reader.join(5)
        workspace.clear_regions(self._workspace)

    def _read_log(self, log: Callable[[str], object]) -> None:
        assert self.process.stdout
        with self.process.stdout as output:
            for raw in output:
                line = raw.decode(errors="replace").rstrip()
                error = LOAD_ERROR.search(line)
                if error and NO_CONFIG in line:
                    self.without_config.add(error[1])
                    continue
                if error:
                    # Triton quotes its messages, and a Python traceback follows the first escaped line break.
                    self.load_errors[error[1]] = error[2].partition("\\n")[0].removesuffix('"')
                self._last_lines.append(line)
                with suppress(OSError):  # A full disk must not block Triton's output, and so the server.
                    log(line)

    def _tail(self) -> str:
        return " ".join(self._last_lines)


def _state(process: psutil.Process) -> str:
    try:
        return process.status()
    except psutil.NoSuchProcess:
        return psutil.STATUS_DEAD
