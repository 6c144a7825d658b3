"""What each released format wrote opens, and answers as it did then."""

import json
import shutil

import pytest

from looktwice.client import Client, Embedded
from looktwice.core.imaging import masks
from looktwice.dataset.examples import make_request
from looktwice.export import releases
from looktwice.export.exporter import export
from looktwice.serve import server
from looktwice.train.checkpoint import Checkpoint


@pytest.fixture(params=[1, 2], ids="format {}".format)
def folder(request, released):
    return released(request.param)


def same(answer, fields):
    assert {name: getattr(answer, name) for name in fields} == pytest.approx(fields, abs=2e-3)


def check(folder, classify, inspect):
    """`inspect` is given an image, supports, a model's name and options."""
    expected, images = json.loads((folder / "answers.json").read_text()), folder / "images"
    supports = [(images / "support.png", images / "mask.png")]
    asked = {
        "enrolled": ([], "inspect", None),
        "one_shot": (supports, "inspect", None),
        "trained": (supports, "trained", "trained"),
        "cascade": (supports, "trained", None),
    }
    for name, fields in expected.pop("classify").items():
        same(classify(images / f"{name}.png"), fields)
    for kind, findings in expected.items():
        shown, model, segmenter = asked[kind]
        for _ in range(2):  # The second time, a client would send the supports' key.
            answer = inspect(images / "query.png", shown, model=model, segmenter=segmenter)
            for pair in zip(answer.findings, findings, strict=True):
                same(*pair)


def test_checkpoints_open_and_save_again(folder, tmp_path):
    deciders = {}
    for model, name in (("classify", "classifier"), ("inspect", "enrolled"), ("trained", "segmenter")):
        if (folder / name).exists():
            Checkpoint.load(folder / name).save(tmp_path / name)
            deciders[model] = Checkpoint.load(tmp_path / name).decider()
    check(
        folder,
        lambda image: deciders["classify"].classify([deciders["classify"].prepare(image)])[0],
        lambda image, supports, model, **options: deciders[model].inspect(image, make_request(supports, **options)),
    )


def test_a_repository_is_served_updated_and_rolled_back(folder, tmp_path):
    repository = shutil.copytree(folder / "repository", tmp_path / "repository")
    old = Embedded(repository).describe("classify")["release"]
    check(folder, Embedded(repository).classify, Embedded(repository).inspect)
    export({"classify": Checkpoint.load(folder / "classifier")}, repository)
    check(folder, Embedded(repository).classify, Embedded(repository).inspect)
    assert releases.roll_back(repository, "classify") == old
    with server.serve(repository) as running, Client(running.url) as client:
        check(folder, client.classify, client.inspect)
        images = folder / "images"
        asked = images / "query.png", [(images / "support.png", images / "mask.png")]
        served, embedded = (
            each.inspect(*asked, threshold=1.0, all_masks=True).findings[0] for each in (client, Embedded(repository))
        )
    assert not served.found
    assert served.confidence == pytest.approx(embedded.confidence, abs=2e-3)
    assert masks.iou(served.mask, embedded.mask) > 0.99
