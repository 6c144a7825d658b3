"""Run a repository on the real `tritonserver` from NVIDIA's wheel.

That build has published vulnerabilities and no authentication, so every port is bound to loopback.
"""

import ctypes
import importlib.util
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np

from ..client import Tls
from ..core.errors import InputError, LooktwiceError, ModelError
from ..core.store import manifest
from ..core.store.repository import DECIDE, MODELS

HOST = "127.0.0.1"
START_SECONDS = 300
STOP_SECONDS = 10
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Server:
    url: str
    http_url: str
    metrics_url: str
    process: subprocess.Popen[bytes]
    log: Path

    def watch(self) -> None:
        """Block until the server or one of its Python stubs dies, and raise.

        This Triton stays "ready" after it has lost a stub. It reaps those that it unloads, and not those that die.
        """
        before = set()
        while self.process.poll() is None and not before & (before := _dead_children(self.process.pid)):
            time.sleep(2)
        raise ModelError(f"Triton or one of its model processes died. Its log ends: {_last_error(self.log)}")


@contextmanager
def serve(
    repository: Path, grpc_port: int = 0, http_port: int = 0, metrics_port: int = 0, tls: Tls | None = None
) -> Iterator[Server]:
    """Start Triton, wait until every model is ready, and leave nothing behind. Port 0 picks a free one.

    `tls` is the server's own certificate and key and, to require one of each client, their `ca`.
    """
    _check(repository)
    home = _triton_home()
    ports = dict(zip(("grpc", "http", "metrics"), _claim(grpc_port, http_port, metrics_port), strict=True))
    with tempfile.TemporaryDirectory(prefix="looktwice-") as scratch:
        backends, log, region_prefix = (
            Path(scratch, "backends"),
            Path(scratch, "triton.log"),
            Path(scratch).name,
        )
        _copy_backends(home, backends)
        command = [
            str(home / "bin" / "tritonserver"),
            f"--model-repository={(repository / MODELS).resolve()}",
            f"--backend-directory={backends}",
            f"--backend-config=python,shm-region-prefix-name={region_prefix}",
            f"--exit-timeout-secs={STOP_SECONDS // 2}",
            "--disable-auto-complete-config",
            "--model-control-mode=poll",  # It refuses load and unload calls.
            "--repository-poll-secs=1",
            *_tls_flags(tls),
            *(f"--{kind}-address={HOST}" for kind in ports),
            *(f"--{kind}-port={port}" for kind, port in ports.items()),
        ]
        libc = ctypes.CDLL(None)
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                env=_environment(home),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=lambda: libc.prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),  # Stop if we are killed.
            )
        try:
            urls = (
                f"{HOST}:{ports['grpc']}",
                f"http://{HOST}:{ports['http']}",
                f"http://{HOST}:{ports['metrics']}/metrics",
            )
            server = Server(*urls, process, log)
            _wait_until_ready(server)
            yield server
        finally:
            _stop(process)
            for region in Path("/dev/shm").glob(f"{region_prefix}*"):
                region.unlink(missing_ok=True)


def _check(repository: Path) -> None:
    manifest.read(repository, "repository")
    if not (steps := list((repository / MODELS).glob(f"*.{DECIDE}"))):
        raise InputError(f"{repository} holds no model: export one into it")
    for release in (manifest.read(step, "release") for step in steps):
        if release["target"] != "cpu":
            raise InputError(
                f"{release['model']} has a release for {release['target']}, and the local Triton has no GPU backend: "
                f"serve it with {repository / 'deploy'}, or export to another folder with --target cpu"
            )


def _tls_flags(tls: Tls | None) -> list[str]:
    if not tls:
        return []
    if not tls.arguments()["private_key"]:
        raise InputError("TLS needs --tls-certificate and --tls-key")
    mutual = ["--grpc-use-ssl-mutual=1", f"--grpc-root-cert={tls.ca}"] if tls.ca else []
    return ["--grpc-use-ssl=1", f"--grpc-server-cert={tls.certificate}", f"--grpc-server-key={tls.key}", *mutual]


def _triton_home() -> Path:
    package = importlib.util.find_spec("pytriton")
    if package is None or package.origin is None:
        raise LooktwiceError('serving needs Linux and the "triton" extra of looktwice')
    if not np.__version__.startswith("1."):
        raise LooktwiceError(f'this Triton misreads tensors under NumPy {np.__version__}: pip install "numpy<2"')
    return Path(package.origin).parent / "tritonserver"


def _claim(*ports: int) -> list[int]:
    """The ports, once each has proved free."""
    listeners = []
    try:
        for port in ports:
            try:
                listeners.append(socket.create_server((HOST, port)))
            except (OSError, OverflowError) as error:
                raise InputError(f"port {port} is in use or not allowed: choose another") from error
        return [listener.getsockname()[1] for listener in listeners]
    finally:
        for listener in listeners:
            listener.close()


def _copy_backends(home: Path, backends: Path) -> None:
    stub = home / "python_backend_stubs" / sysconfig.get_python_version() / "triton_python_backend_stub"
    if not stub.exists():
        raise LooktwiceError(f"this Triton does not support Python {sysconfig.get_python_version()}")
    for folder in ("python", "onnxruntime"):
        (backends / folder).mkdir(parents=True)
    for file in (stub, *(home / "backends" / "python").glob("*.*")):
        shutil.copy(file, backends / "python")  # Triton refuses a link that leaves its backend folder.
    shutil.copy(Path(__file__).with_name("onnxruntime_backend.py"), backends / "onnxruntime" / "model.py")


def _environment(home: Path) -> dict[str, str]:
    """The stub finds its Python through PATH, and needs the shared libpython and the wheel's libraries."""
    prefixes = {
        "PATH": [Path(sys.executable).parent],
        "LD_LIBRARY_PATH": [Path(sys.base_prefix, "lib"), home.parents[1] / "nvidia_pytriton.libs"],
    }
    return (
        os.environ
        | {"OPENBLAS_NUM_THREADS": "1"}
        | {
            name: os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(name)]))
            for name, folders in prefixes.items()
        }
    )


def _wait_until_ready(server: Server) -> None:
    deadline = time.monotonic() + START_SECONDS
    while server.process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), build_opener(ProxyHandler({})).open(f"{server.http_url}/v2/health/ready", timeout=2):
            return
        time.sleep(0.1)
    raise ModelError(f"Triton did not start: {_last_error(server.log)}")


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(STOP_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)  # Its own session: any stub that outlived it.
    process.wait()


def _dead_children(parent: int) -> set[str]:
    children = set()
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent_id = file.read_text().rpartition(")")[2].split()[:2]
            if int(parent_id) == parent and state == "Z":
                children.add(file.parent.name)
    return children


def _last_error(log: Path) -> str:
    lines = log.read_text(errors="replace").splitlines()
    errors = [line for line in lines if "failed to load" in line and line.startswith("E")]
    return " ".join(errors[:1] or lines[-3:])
