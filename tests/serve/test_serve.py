import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil

from looktwice.client import Client
from looktwice.export import releases, servers
from looktwice.serve import workspace


@contextmanager
def serving(repository, log, **variables):
    """`looktwice serve`, with its gRPC address."""
    ports = [f"--{kind}-port=0" for kind in ("grpc", "http", "metrics")]
    command = [Path(sys.executable).with_name("looktwice"), "serve", repository, "--log", log, *ports]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | variables) as process:
        try:
            yield process, re.search(r"gRPC on (\S+),", process.stderr.readline())[1]
        finally:
            process.terminate()


def private_files(triton):
    """A server's folder, and its lock and regions in /dev/shm."""
    models = next(word for word in triton.cmdline() if word.startswith("--model-repository="))
    folder = Path(models.partition("=")[2]).parent
    return [folder, *workspace.SHARED_MEMORY.glob(f"{folder.name}*")]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_it_serves_any_path_on_loopback_and_stops_cleanly(tiny, parts, tmp_path, until):
    awkward = tmp_path / "Zoë's line (2) [new]"
    repository, log = shutil.copytree(tiny, awkward / "repository"), awkward / "serve.log"
    with serving(repository, log, TMPDIR=str(awkward)) as (process, url), Client(url) as client:
        assert client.classify(parts / "nut" / "0.png").model == "classify"
        triton, *stubs = psutil.Process(process.pid).children(recursive=True)
        listening = [each.laddr.ip for each in triton.net_connections() if each.status == "LISTEN"]
        assert len(listening) >= 3
        assert set(listening) <= {"127.0.0.1", "::ffff:127.0.0.1"}
        files = private_files(triton)
        assert len(files) > 3
        process.send_signal(signal.SIGTERM)
        assert process.wait(300) == 0
    until(lambda: all(map(has_ended, [triton, *stubs])))
    assert not any(file.exists() for file in files)
    assert "Started GRPCInferenceService" in log.read_text()


def test_what_a_killed_server_left_is_cleared_and_only_that(tiny, tmp_path, until):
    with serving(tiny, tmp_path / "serve.log") as (process, _):
        triton, *stubs = psutil.Process(process.pid).children(recursive=True)
        files = private_files(triton)
        with workspace.workspace():
            assert all(file.exists() for file in files)
        process.kill()
    until(lambda: all(map(has_ended, [triton, *stubs])))
    with workspace.workspace():  # Any other server that starts on this machine may have got there first.
        until(lambda: not any(file.exists() for file in files))
    with releases.changing(tiny):
        assert servers.approve(tiny, ["classify.any"]) == 0


def test_a_port_in_use_is_one_line(looktwice, tiny):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        said = looktwice("serve", tiny, "--grpc-port", port, status=2).stderr
    assert said == f"error: port {port} is in use or not allowed: choose another\n"
