import numpy as np
import onnx
import pytest

from looktwice.client import Client, Embedded, ModelError
from looktwice.export import releases
from looktwice.export.exporter import Options, export
from looktwice.export.precision import int8
from looktwice.serve import server
from looktwice.train.checkpoint import Checkpoint


def test_int8_is_checked_and_no_answer_depends_on_its_batch(called, tiny_checkpoint, parts, tiny, tmp_path):
    said = called("export", tiny_checkpoint, "--out", tmp_path / "int8", "--precision", "int8", "--images", parts).err
    assert "in int8, 36 scores on your images" in said
    graph = onnx.load(
        releases.current(tmp_path / "int8", "classify").with_suffix(".classify") / "1" / "model.onnx"
    ).graph
    assert sum(node.op_type == "MatMulIntegerToFloat" for node in graph.node) >= 4
    paths = sorted(parts.glob("*/*"))
    with server.serve(tmp_path / "int8") as running, Client(running.url, in_flight=16) as client:
        together = [answer.score for answer in client.classify_many(paths, both_passes=True)]
    alone, full = ([Embedded(r).classify(p, both_passes=True).score for p in paths] for r in (tmp_path / "int8", tiny))
    assert together == pytest.approx(alone, abs=1e-3)
    assert 0 < np.sqrt(np.mean(np.subtract(together, full) ** 2)) < 0.1


def test_a_precision_that_changes_the_answers_is_refused(tiny_checkpoint, parts, tiny, monkeypatch):
    monkeypatch.setattr(int8, "WEIGHT_LEVELS", 1)
    monkeypatch.setattr(int8, "LARGEST_ERROR", 99)
    before = releases.current(tiny, "classify")
    with pytest.raises(ModelError, match="answers your images differently in int8"):
        export({"classify": Checkpoint.load(tiny_checkpoint)}, tiny, Options("cpu", "int8", {"classify": parts}))
    assert releases.current(tiny, "classify") == before
