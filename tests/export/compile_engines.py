"""Compile engines with no GPU: `compile_engines.py plans|release REPOSITORY SM80 ...`.

TensorRT-RTX has TensorRT's parser and builder, and compiles for a named GPU ahead of time. It cannot run the result
here. This is a process of its own, since Polygraphy chooses its TensorRT once, and a failed build can abort.
"""

import os
import sys
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from pathlib import Path

import tensorrt_rtx

from looktwice.core.runtime.machine import Machine
from looktwice.core.store import ensembles, manifest
from looktwice.core.store.repository import graph_files
from looktwice.export import engines

os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = "1"
sys.modules["tensorrt"] = tensorrt_rtx
mode, repository, *gpus = sys.argv[1:]
trt = import_module("polygraphy.backend.trt")
create_config = trt.CreateConfig


def config_for(gpu, **options):
    def name_the_gpu(builder, network, config):
        config.num_compute_capabilities = 1
        assert config.set_compute_capability(getattr(tensorrt_rtx.ComputeCapability, gpu), 0)

    return trt.PostprocessConfig(create_config(**options), name_the_gpu)


for gpu in gpus:
    trt.CreateConfig = partial(config_for, gpu)
    if mode == "release":  # All of `looktwice engines`, with ONNX Runtime answering where the engines would.
        engines.this_machine = partial(Machine, gpu, tensorrt_rtx.__version__, "0")
        engines._running = lambda plans, otherwise: nullcontext(otherwise)
        engines.TIMED_CALLS = 1
        engines.build(Path(repository))
        continue
    for name in ensembles.names(Path(repository)):
        decide = ensembles.current(Path(repository), name)
        release = manifest.read(decide, "release")
        for graph, profile in release["profiles"].items():
            assert engines.build_plan(graph_files(decide, release)[graph], profile)
            print("built", graph, release["precision"], gpu)
