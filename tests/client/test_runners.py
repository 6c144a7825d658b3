import asyncio
import json
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from looktwice.client import AsyncClient, Client, Failure, InputError, ModelError
from looktwice.core.imaging import masks
from looktwice.dataset.examples import make_request
from looktwice.dataset.synthetic.drawings import plate
from looktwice.train.checkpoint import Checkpoint

SCRIPT = Path(__file__).parents[2] / "client" / "classify.py"


@pytest.fixture(params=["embedded", "client"])
def runner(request):
    return request.getfixturevalue(request.param)


def test_classification_matches_pytorch_in_every_input_form(runner, demo):
    classifier = Checkpoint.load(demo / "checkpoint").decider()
    for path in (demo / "new-parts" / name for name in ("nut.png", "spring.png")):
        (expected,) = classifier.classify([classifier.prepare(path)])
        pixels = np.asarray(Image.open(path))
        for source in (path, path.read_bytes(), Image.open(path), pixels, pixels.astype(np.uint16) * 257):
            answer = runner.classify(source)
            assert (answer.model, answer.label, answer.best_class) == ("classify", expected.label, expected.best_class)
            assert answer.score == pytest.approx(expected.score, abs=1e-3)


@pytest.mark.parametrize("one_shot", [True, False])
def test_inspection_matches_pytorch(runner, enrolled, scratch, one_shot):
    query, supports = plate(np.random.default_rng(3), "scratch", (168, 168))[0], [scratch] * one_shot
    expected = Checkpoint.load(enrolled).decider().inspect(query, make_request(supports))
    answer = runner.inspect(query, supports, model="plates")
    assert answer.verdict == expected.verdict == "fail"
    for ours, theirs in zip(answer.findings, expected.findings, strict=True):
        assert (ours.defect, ours.found, ours.threshold) == (theirs.defect, theirs.found, theirs.threshold)
        assert ours.confidence == pytest.approx(theirs.confidence, abs=1e-3)
        assert not ours.found or masks.iou(ours.mask, theirs.mask) >= 0.99


def test_triton_and_embedded_agree_in_every_field(client, embedded, scratch):
    rng = np.random.default_rng(4)
    options = {"good": [plate(rng, None, (196, 196))[0]], "gate": "paper", "threshold": 0.1}
    for defect in ("scratch", None):
        query, supports = plate(rng, defect, (196, 230))[0], [(*scratch, "Kratzer ü")]
        assert client.inspect(query, supports, **options) == embedded.inspect(query, supports, **options)


def test_a_stream_keeps_its_order_around_failures(runner, demo):
    parts = demo / "new-parts"
    answers = list(runner.classify_many([parts / "gear.png", b"junk", parts / "missing.png", parts / "screw.png"]))
    assert [answers[0].best_class, answers[3].best_class] == ["gear", "screw"]
    assert answers[1] == Failure("not a JPEG, PNG, BMP, TIFF, WebP, PGM or PPM image")
    assert "No such file" in answers[2].error


@pytest.mark.parametrize(
    ("model", "cause"), [("nope", "it has: classify, inspect, plates"), ("plates", "is for inspect")]
)
def test_a_wrong_model_is_explained(runner, model, cause):
    with pytest.raises(InputError, match=cause):
        runner.classify(b"", model=model)


def test_asyncio(triton, embedded, demo, scratch):
    gear = demo / "new-parts" / "gear.png"

    async def ask():
        async with AsyncClient(triton.url) as client:
            label, inspection = await asyncio.gather(client.classify(gear), client.inspect(scratch[0], [scratch]))
            return label, inspection, [answer async for answer in client.classify_many([b"", gear])]

    label, inspection, (failure, streamed) = asyncio.run(ask())
    assert (label.best_class, streamed.best_class, failure) == ("gear", "gear", Failure("the file is empty"))
    assert inspection == embedded.inspect(scratch[0], [scratch])


def test_a_server_that_is_down_fails_every_input():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with Client(f"127.0.0.1:{reserved.getsockname()[1]}") as client:
            with pytest.raises(ModelError, match="is down"):
                client.classify(b"image")
            assert [type(answer) for answer in client.classify_many([b"image"] * 50)] == [Failure] * 50


def test_the_script_needs_neither_torch_nor_onnxruntime(triton, looktwice, repository, demo):
    arguments = [str(demo / "new-parts"), "missing.png", "--json"]
    thin = "import runpy, sys; sys.modules.update(torch=None, onnxruntime=None); del sys.argv[0]; "
    thin += "runpy.run_path(sys.argv[0], run_name='__main__')"
    result = subprocess.run([sys.executable, "-c", thin, SCRIPT, *arguments, "--url", triton.url], capture_output=True)
    assert result.returncode == 1, result.stderr
    expected = looktwice("classify", *arguments, "--repository", repository, status=1).records
    assert [json.loads(line) for line in result.stdout.splitlines()] == [pytest.approx(e, abs=1e-3) for e in expected]


def test_both_passes_bring_the_prompted_picture_and_the_restored_mask(runner, demo, scratch):
    image = demo / "new-parts" / "screw.png"
    plain, forced = (runner.classify(image, both_passes=both) for both in (False, True))
    assert (plain.prompted, forced.passes, forced.prompted.shape) == (None, 2, (224, 224, 3))
    mirrored = np.asarray(Image.open(image).resize((224, 224)))[:, ::-1]
    assert np.array_equal(forced.prompted[30:-30, 30:-30], mirrored[30:-30, 30:-30])
    assert not np.array_equal(forced.prompted, mirrored)
    (finding,) = runner.inspect(scratch[0], [scratch], both_passes=True).findings
    assert masks.iou(finding.restored, scratch[1]) == pytest.approx(finding.cycle_iou, abs=0.15)


def test_a_stream_reads_no_further_ahead_than_it_must(runner, demo):
    taken = []
    answers = runner.classify_many(taken.append(1) or demo / "new-parts" / "nut.png" for _ in range(10**9))
    assert next(answers).label == "nut"
    assert len(taken) <= runner.in_flight
