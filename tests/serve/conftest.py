import time

import onnx
import pytest
from onnx import numpy_helper

from looktwice.core.store import ensembles
from looktwice.export import releases


@pytest.fixture(scope="session")
def until():
    """Waits for a condition. The limit is only there to end a test that has failed."""

    def wait(condition, seconds=300):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.1)

    return wait


@pytest.fixture(scope="session")
def publish():
    """Serves a copy of a model's release, after `change` has had its decide step. Returns the new release's id."""

    def run(repository, change=lambda decide: None, name="classify", wait=None):
        with releases.changing(repository) as staging:
            decide, document = releases.clone(ensembles.current(repository, name), staging)
            change(decide)
            releases.install([decide], repository, wait)
        return document["release"]

    return run


@pytest.fixture(scope="session")
def scale_weights():
    """Multiplies the matrices of a release's graph. It still loads and runs, as one that overflows on a GPU does."""

    def scale(decide, graph, factor):
        file = decide.with_suffix(f".{graph}") / "1" / "model.onnx"
        model = onnx.load(file)
        for tensor in model.graph.initializer:
            if tensor.data_type == onnx.TensorProto.FLOAT and len(tensor.dims) > 1:
                tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * factor, tensor.name))
        onnx.save(model, file)

    return scale
