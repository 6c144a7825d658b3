"""What the first release wrote opens, and answers as it did then."""

import json
import shutil

import pytest

from looktwice.cli import server
from looktwice.client import Client, Embedded
from looktwice.core.search import make_search
from looktwice.export import releases
from looktwice.export.repository import export
from looktwice.train.checkpoint import Checkpoint


def check(folder, classify, inspect):
    expected, images = json.loads((folder / "answers.json").read_text()), folder / "images"

    def same(answer, fields):
        assert {name: getattr(answer, name) for name in fields} == pytest.approx(fields, abs=2e-3)

    for name, fields in expected["classify"].items():
        same(classify(images / f"{name}.png"), fields)
    for kind, supports in (("enrolled", []), ("one_shot", [(images / "support.png", images / "mask.png")])):
        for _ in range(2):  # The second time, a client would send the supports' key.
            for pair in zip(inspect(images / "query.png", supports).findings, expected[kind], strict=True):
                same(*pair)


def test_checkpoints(format_1, tmp_path):
    Checkpoint.load(format_1 / "classifier").save(tmp_path / "saved-again")
    classifier, inspector = (Checkpoint.load(f).decider() for f in (tmp_path / "saved-again", format_1 / "enrolled"))
    check(
        format_1,
        lambda image: classifier.classify([classifier.prepare(image)])[0],
        lambda image, supports: inspector.inspect(image, make_search(supports)),
    )


def test_a_repository_is_served_updated_and_rolled_back(format_1, tmp_path):
    repository = shutil.copytree(format_1 / "repository", tmp_path / "repository")
    old = Embedded(repository).describe("classify")["release"]
    check(format_1, Embedded(repository).classify, Embedded(repository).inspect)
    export({"classify": Checkpoint.load(format_1 / "classifier")}, repository)
    check(format_1, Embedded(repository).classify, Embedded(repository).inspect)
    assert releases.roll_back(repository, "classify") == old
    with server.serve(repository) as running, Client(running.url) as client:
        check(format_1, client.classify, client.inspect)
