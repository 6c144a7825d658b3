import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from looktwice.client import Client


@pytest.fixture
def serving(tiny):
    """`looktwice serve` on a quick classifier, with its gRPC address."""
    ports = [f"--{kind}-port=0" for kind in ("grpc", "http", "metrics")]
    command = [Path(sys.executable).with_name("looktwice"), "serve", tiny, *ports]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, re.search(r"gRPC on (\S+),", process.stderr.readline())[1]
        finally:
            process.terminate()


def test_every_port_is_on_loopback(triton):
    listening = [c.laddr.ip for c in psutil.Process(triton.process.pid).net_connections() if c.status == "LISTEN"]
    assert len(listening) >= 3
    assert set(listening) <= {"127.0.0.1", "::ffff:127.0.0.1"}


@pytest.mark.parametrize("victim", ["serve", "stub"])
def test_it_stops_cleanly_when_told_to_or_when_a_model_dies(serving, demo, victim):
    process, url = serving
    with Client(url) as client:
        assert client.classify(demo / "new-parts" / "nut.png").model == "classify"
    triton, *stubs = psutil.Process(process.pid).children(recursive=True)
    prefix = next(word for word in triton.cmdline() if "shm-region" in word).rpartition("=")[2]
    assert list(Path("/dev/shm").glob(f"{prefix}*"))
    os.kill(*((process.pid, signal.SIGTERM) if victim == "serve" else (stubs[0].pid, signal.SIGKILL)))
    assert process.wait(60) == (victim == "stub")
    _, alive = psutil.wait_procs([triton, *stubs], timeout=5)
    assert all(left.status() == psutil.STATUS_ZOMBIE for left in alive)
    assert not list(Path("/dev/shm").glob(f"{prefix}*"))


def test_a_port_in_use_is_one_line(looktwice, repository):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        said = looktwice("serve", repository, "--grpc-port", port, status=2).stderr
    assert said == f"error: port {port} is in use or not allowed: choose another\n"
