"""Exit with 0 if every model answers a real request: `probe.py [HTTP_PORT [MODELS_FOLDER]]`.

Triton calls itself ready even after it has lost a model's process. A busy server passes while it is making progress.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

SECONDS = 20


def call(url: str, body: bytes | None = None, headers: dict[str, str] | None = None) -> Any:
    with build_opener(ProxyHandler({})).open(Request(url, body, headers or {}), timeout=SECONDS) as response:
        return json.load(response)


def work_done(server: str, model: str) -> int:
    steps = call(f"{server}/stats")["model_stats"]
    return sum(step["execution_count"] for step in steps if step["name"].startswith(f"{model}."))


def probe(server: str, folder: Path) -> None:
    reference, files = next(folder.parent.glob(f"{folder.name}.*.decide")) / "reference", {"IMAGE": "query.png"}
    if any(tensor["name"] == "SUPPORT" for tensor in call(f"{server}/{folder.name}")["inputs"]):
        files |= {"SUPPORT": "support.png", "SUPPORT_MASK": "support-mask.png"}
    contents = {name: (reference / file).read_bytes() for name, file in files.items()}
    tensors = [
        {"name": name, "shape": [1, 1], "datatype": "BYTES", "parameters": {"binary_data_size": 4 + len(data)}}
        for name, data in contents.items()
    ]
    # This id keeps the request out of the metrics.
    header = json.dumps({"id": "probe", "inputs": tensors, "outputs": [{"name": "RELEASE"}]}).encode()
    body = header + b"".join(len(data).to_bytes(4, "little") + data for data in contents.values())
    before = work_done(server, folder.name)
    try:
        call(f"{server}/{folder.name}/infer", body, {"Inference-Header-Content-Length": str(len(header))})
    except HTTPError as error:
        message = error.read().decode()
        if "queue size" not in message:
            raise OSError(f"{folder.name}: {message}") from error
    except TimeoutError:
        if work_done(server, folder.name) == before:
            raise


def main(port: str = "8000", models: str = "/repository/models") -> None:
    public = [folder for folder in Path(models).iterdir() if "." not in folder.name]
    try:
        with ThreadPoolExecutor(len(public)) as pool:
            list(pool.map(partial(probe, f"http://127.0.0.1:{port}/v2/models"), public))
    except OSError as error:
        sys.exit(f"not healthy: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
