"""Appended to a decide step's model.py by test_overload.py, to hold its graph calls and to log them.

Only raw frames count, which health checks never send. A frame goes by its height. While the file `hold-HEIGHT` exists,
the work on such a frame stands still before each graph call, as it would behind a slow graph.
"""

import os
import threading
import time
from pathlib import Path

from looktwice.model_repository import bls

CONTROL = Path(os.environ["LOOKTWICE_TEST_CONTROL"])
state = threading.local()


def log(event):
    with (CONTROL / "log").open("a") as file:
        file.write(f"{event}\n")


def decide(self, jobs, real=TritonPythonModel.decide):  # noqa: F821
    image = jobs[0].task[0]
    state.height = None if isinstance(image, bytes) else len(image)
    state.passed = 0
    if not state.height:
        return real(self, jobs)
    log(f"start {state.height} x{len(jobs)}")
    try:
        return real(self, jobs)
    finally:
        log(f"end {state.height}")


def run(self, graph, inputs, real=bls.BlsRunner.__call__):
    hold = CONTROL / f"hold-{state.height}"
    while hold.exists():
        if (CONTROL / f"pass-{state.height}-{state.passed + 1}").exists():
            state.passed += 1
            break
        time.sleep(0.01)
    if state.height and (CONTROL / "try-gpu-memory").exists():
        (CONTROL / "try-gpu-memory").unlink()
        self._shares_gpu_memory = None  # As a release for a GPU starts out.
    outputs = real(self, graph, inputs)
    if state.height:
        log(f"{graph} {state.height}")
    return outputs


def call(self, graph, inputs, on_gpu, real=bls.BlsRunner._call):
    if on_gpu:
        log("asked for GPU memory")
    return real(self, graph, inputs, on_gpu)


bls.BlsRunner._call = call
TritonPythonModel.decide = decide  # noqa: F821
bls.BlsRunner.__call__ = run
