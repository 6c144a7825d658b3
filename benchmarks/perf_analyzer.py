"""Measure a model with NVIDIA's perf_analyzer, on real image bytes."""

import base64
import csv
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from . import common

# The last tritonclient wheel with a perf_analyzer that runs on glibc 2.34. Only the binary is taken.
WHEEL = "tritonclient==2.51.0"

Request = dict[str, Any]


@dataclass(frozen=True)
class Point:
    concurrency: int
    throughput: float
    milliseconds: Sequence[float]  # p50, p95 and p99.


def fetch() -> Path:
    folder = common.WORK / "perf_analyzer"
    binary = folder / "perf_analyzer"
    if not binary.exists():
        subprocess.run([sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder, WHEEL], check=True)
        libraries = Path(str(distribution("nvidia-pytriton").locate_file("nvidia_pytriton.libs")))
        for name in ("libb64.so.0d", "libcudart.so.12"):
            (folder / name).unlink(missing_ok=True)
            (folder / name).symlink_to(next(libraries.glob(name.split(".")[0] + "*")))
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
            binary.write_bytes(
                wheel.read(next(name for name in wheel.namelist() if name.endswith("bin/perf_analyzer")))
            )
        binary.chmod(0o755)
    return binary


def tensor(content: bytes) -> dict[str, object]:
    return {"content": {"b64": base64.b64encode(len(content).to_bytes(4, "little") + content).decode()}, "shape": [1]}


def measure(url: str, model: str, requests: Sequence[Request], concurrency: int, seconds: float) -> Point:
    """Over three windows of `seconds`, after a few requests that warm the server up."""
    binary = fetch()
    with tempfile.TemporaryDirectory() as scratch:
        inputs, results = Path(scratch, "inputs.json"), Path(scratch, "results.csv")
        inputs.write_text(json.dumps({"data": requests}))
        command = [binary, "-i", "grpc", "-u", url, "-m", model, "--input-data", inputs, "-f", results]
        command += ["--concurrency-range", str(concurrency), "-p", str(round(1000 * seconds)), "-s", "999"]
        command += ["--warmup-request-count", str(max(2, concurrency))]
        environment = os.environ | {"LD_LIBRARY_PATH": str(binary.parent)}
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=environment)
        (found,) = csv.DictReader(results.read_text().splitlines())
    latencies = [int(found[f"{name} latency"]) / 1000 for name in ("p50", "p95", "p99")]
    return Point(concurrency, float(found["Inferences/Second"]), latencies)
