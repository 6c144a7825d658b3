"""Measure both ensembles with NVIDIA's perf_analyzer, on real image bytes."""

import base64
import csv
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from importlib.metadata import distribution
from pathlib import Path

from looktwice.cli.server import serve

from . import common

# The last tritonclient wheel with a perf_analyzer that runs on glibc 2.34. Only the binary is taken.
WHEEL = "tritonclient==2.51.0"
CONCURRENCY = (1, 4)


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


def tensor(path: Path) -> dict[str, object]:
    content = path.read_bytes()
    return {
        "content": {"b64": base64.b64encode(len(content).to_bytes(4, "little") + content).decode()},
        "shape": [1],
    }


def measure(url: str, model: str, requests: list[dict[str, object]], window_ms: int) -> None:
    binary = fetch()
    with tempfile.TemporaryDirectory() as scratch:
        inputs, results = Path(scratch, "inputs.json"), Path(scratch, "results.csv")
        inputs.write_text(json.dumps({"data": requests}))
        low, high = CONCURRENCY
        command = [binary, "-i", "grpc", "-u", url, "-m", model, "--input-data", inputs, "-f", results]
        command += ["--concurrency-range", f"{low}:{high}:{high - low}", "-p", str(window_ms), "-s", "25"]
        subprocess.run(command, check=True, stdout=sys.stderr, env=os.environ | {"LD_LIBRARY_PATH": str(binary.parent)})
        for row in sorted(csv.DictReader(results.read_text().splitlines()), key=lambda row: row["Concurrency"]):
            latencies = ", ".join(
                f"{name} {int(row[f'{name} latency']) / 1000:.0f} ms" for name in ("p50", "p95", "p99")
            )
            print(
                f"{model}, concurrency {row['Concurrency']}: {float(row['Inferences/Second']):.1f} images/s, "
                f"{latencies}"
            )


def main() -> None:
    photographs = sorted((common.data("classes") / "cifar10" / "test").glob("*/*"))[::20]
    bottle = common.data("defects") / "test" / "bottle"
    support = sorted((bottle / "images" / "broken_small").iterdir())[0]
    example = {
        "SUPPORT": tensor(support),
        "SUPPORT_MASK": tensor(bottle / "masks" / "broken_small" / f"{support.stem}.png"),
    }
    good, broken = (sorted((bottle / "images" / name).iterdir()) for name in ("good", "broken_small"))
    queries = [path for index in range(1, 9) for path in (*good[4 * index : 4 * index + 4], broken[index])]
    with serve(common.repository()) as server:
        measure(server.url, "classify", [{"IMAGE": tensor(path)} for path in photographs], 3000)
        measure(server.url, "inspect", [{"IMAGE": tensor(path), **example} for path in queries], 5000)


if __name__ == "__main__":
    main()
