"""Run a repository on the real `tritonserver` from NVIDIA's wheel.

That build has published vulnerabilities and no authentication, so every port is bound to loopback.
"""

import importlib.util
import os
import shutil
import socket
import sys
import sysconfig
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen

import numpy as np

from ..client import Tls
from ..core.errors import InputError, LooktwiceError
from ..core.runtime.targets import find_target
from ..core.store import ensembles, manifest
from .api import HOST
from .supervisor import Supervisor
from .triton import Launch
from .workspace import workspace

STOP_SECONDS = 5


@dataclass(frozen=True)
class Server:
    url: str
    http_url: str
    metrics_url: str
    log: Path
    _supervisor: Supervisor
    _supervising: Future[None]

    @property
    def process(self) -> Popen[bytes]:
        """The Triton that is running now. A restart makes it another."""
        return self._supervisor.triton.process

    def watch(self) -> None:
        """Block for as long as the server runs. Raises if it has given up on starting Triton again."""
        self._supervising.result()


@contextmanager
def serve(
    repository: Path,
    grpc_port: int = 0,
    http_port: int = 0,
    metrics_port: int = 0,
    tls: Tls | None = None,
    *,
    log: Path | None = None,
    say: Callable[[str], None] | None = None,
    check_answers: bool = True,
) -> Iterator[Server]:
    """Start a supervised Triton, wait until the models have passed their checks, and leave nothing behind.

    Port 0 picks a free one. `tls` is the server's own certificate and key and, to require one of each client, their
    `ca`. The log is added to the file `log`; without one, it is temporary. `say` is told of updates, refusals and
    restarts. `check_answers=False` is for tests and benchmarks that serve an altered release on purpose.
    """
    home = _triton_home()
    _check(repository)
    grpc_port, http_port, metrics_port = _claim(grpc_port, http_port, metrics_port)
    with ExitStack() as stack:
        folder = stack.enter_context(workspace())
        _copy_backends(home, folder / "backends")
        command = [
            str(home / "bin" / "tritonserver"),
            f"--backend-directory={folder / 'backends'}",
            f"--grpc-address={HOST}",
            f"--grpc-port={grpc_port}",
            f"--metrics-address={HOST}",
            f"--metrics-port={metrics_port}",
            *_tls_flags(tls),
        ]
        log = log or folder / "triton.log"
        log.parent.mkdir(parents=True, exist_ok=True)
        log_file = stack.enter_context(log.open("a", buffering=1, encoding="utf-8", errors="backslashreplace"))
        supervisor = Supervisor(
            repository.resolve(),
            Launch(command, _environment(home), http_port=http_port, stop_seconds=STOP_SECONDS),
            folder,
            log=lambda line: log_file.write(f"{line}\n"),
            say=say,
            check_answers=check_answers,
        )
        supervising = stack.enter_context(ThreadPoolExecutor(1)).submit(supervisor.run)
        stack.callback(supervisor.stop)
        while not supervisor.started.wait(0.1):
            if supervising.done():
                supervising.result()
        yield Server(
            f"{HOST}:{grpc_port}",
            f"http://{HOST}:{http_port}",
            f"http://{HOST}:{metrics_port}/metrics",
            log,
            supervisor,
            supervising,
        )


def _check(repository: Path) -> None:
    """Refuse a repository that is empty, or meant for a GPU. Any other fault is for the supervisor to work round."""
    manifest.read(repository, "repository")
    names, for_gpu = ensembles.names(repository), []
    if not names:
        raise InputError(f"{repository} holds no model: export one into it")
    for name in names:
        with suppress(InputError):
            target = manifest.read(ensembles.current(repository, name), "release")["target"]
            if find_target(target).gpu:
                for_gpu.append(f"{name} has a release for {target}")
    if len(for_gpu) == len(names):
        raise InputError(
            f"{for_gpu[0]}, and the local Triton has no GPU backend: "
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
