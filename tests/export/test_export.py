import json
import shutil
import sys
from pathlib import Path

import onnx
import pytest

from looktwice.client import Embedded
from looktwice.core.errors import InputError, ModelError
from looktwice.core.repository import open_release
from looktwice.export import parity
from looktwice.export import repository as exporting
from looktwice.train.checkpoint import Checkpoint


def test_graphs_keep_to_tensorrts_limits_and_name_no_path(repository):
    files = list(repository.glob("models/*/1/model.onnx"))
    assert len(files) == 12
    for file in files:
        model = onnx.load(file)
        assert (model.ir_version, [(o.domain, o.version) for o in model.opset_import]) == (10, [("", 18)])
        raw = {value.name for value in model.graph.input if value.type.tensor_type.elem_type == onnx.TensorProto.UINT8}
        for node in model.graph.node:
            attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            assert node.domain == ""
            assert node.op_type not in ("NonZero", "Loop", "If", "Unique", "Det")
            assert attributes.get("mode") != b"cubic"
            assert not attributes.get("antialias")
            assert node.op_type in ("Cast", "Shape") or not raw & set(node.input)
        assert str(Path(sys.prefix)).encode() not in file.read_bytes()


@pytest.mark.parametrize("model", ["classify", "inspect", "plates"])
def test_the_parity_check_notices_a_small_error(repository, model):
    step = next((repository / "models").glob(f"{model}.*.decide"))
    decider = open_release(step)
    assert parity.check(step, decider)["largest_score_difference"] < 1e-3
    run = decider.run
    decider.run = lambda graph, inputs: {k: v * 0.97 if k == "logits" else v for k, v in run(graph, inputs).items()}
    with pytest.raises(ModelError, match="differs from PyTorch"):
        parity.check(step, decider)


def test_exporting_again_replaces_one_name_and_a_failure_changes_nothing(repository, demo, tmp_path, monkeypatch):
    copy = shutil.copytree(repository, tmp_path / "copy")
    before, checkpoint = {path.name for path in copy.glob("models/*")}, Checkpoint.load(demo / "checkpoint")
    with monkeypatch.context() as patch, pytest.raises(ModelError):
        patch.setattr(parity, "SCORE_TOLERANCE", -1)
        exporting.export({"classify": checkpoint}, copy)
    assert {path.name for path in copy.glob("models/*")} == before

    (release,) = exporting.export({"classify": checkpoint}, copy)
    changed = {path.name for path in copy.glob("models/*")} ^ before
    assert [name.split(".")[0] for name in changed] == ["classify"] * 4
    assert Embedded(copy).classify(demo / "new-parts" / "nut.png").release == release["release"]
    assert sorted(path.name for path in copy.iterdir()) == ["manifest.json", "models"]


def test_a_name_stays_a_name(tmp_path):
    with pytest.raises(InputError, match="cannot name a model"):
        exporting.export({'../x" }': None}, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_damaged_checkpoint_is_refused_by_name(demo, tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps(json.loads((demo / "checkpoint" / "manifest.json").read_text())))
    (tmp_path / "weights.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match=f"{tmp_path} is damaged"):
        Checkpoint.load(tmp_path)
