import json
import shutil

import pytest

from looktwice.client import Embedded
from looktwice.core.errors import InputError, ModelError
from looktwice.core.store.repository import open_release
from looktwice.export import exporter as exporting
from looktwice.export import parity
from looktwice.train.checkpoint import Checkpoint


@pytest.mark.parametrize("model", ["classify", "inspect", "plates"])
def test_the_parity_check_notices_a_small_error(repository, model):
    step = next((repository / "models").glob(f"{model}.*.decide"))
    decider = open_release(step)
    assert parity.check(step, decider)["largest_score_difference"] < 1e-3
    run = decider.run
    decider.run = lambda graph, inputs: {k: v * 0.97 if k == "logits" else v for k, v in run(graph, inputs).items()}
    with pytest.raises(ModelError, match="differs from its reference"):
        parity.check(step, decider)


def test_exporting_again_replaces_one_name_and_a_failure_changes_nothing(
    repository, demo, tiny_checkpoint, tmp_path, monkeypatch
):
    copy = shutil.copytree(repository, tmp_path / "copy")
    before, checkpoint = {path.name for path in copy.glob("models/*")}, Checkpoint.load(tiny_checkpoint)
    with monkeypatch.context() as patch, pytest.raises(ModelError):
        patch.setitem(parity.TOLERANCES, "fp32", (-1, 1))
        exporting.export({"classify": checkpoint}, copy)
    assert {path.name for path in copy.glob("models/*")} == before

    (release,) = exporting.export({"classify": checkpoint}, copy)
    changed = {path.name for path in copy.glob("models/*")} ^ before
    assert [name.split(".")[0] for name in changed] == ["classify"] * 2
    assert Embedded(copy).classify(demo / "new-parts" / "nut.png").release == release["release"]
    assert not (copy / ".staging").exists()


def test_a_name_stays_a_name(tmp_path):
    with pytest.raises(InputError, match="cannot name a model"):
        exporting.export({'../x" }': None}, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_damaged_checkpoint_is_refused_by_name(demo, tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps(json.loads((demo / "checkpoint" / "manifest.json").read_text())))
    (tmp_path / "weights.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match=f"{tmp_path} is damaged"):
        Checkpoint.load(tmp_path)
