"""One small product with every kind of label, and a good image with a mark that no other has."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from looktwice.cli import enrolment_report
from looktwice.client import InputError
from looktwice.core.imaging import images, masks
from looktwice.core.inspection import differences
from looktwice.core.inspection.request import Request
from looktwice.core.runtime.graphs import scores
from looktwice.core.store.repository import open_release
from looktwice.dataset.digests import digest
from looktwice.dataset.samples import Sample
from looktwice.dataset.synthetic.drawings import plate
from looktwice.export.exporter import export
from looktwice.train.checkpoint import Checkpoint
from looktwice.train.enroll import learning, weak_labels
from looktwice.train.enroll.enrolment import Enrolment, EnrolmentConfig
from looktwice.train.enroll.feedback import Alarms, Feedback
from looktwice.train.enroll.probe import Probe
from looktwice.train.matcher.encoder import LEARNED, unit

SIZE = (140, 140)


def box_round(mask):
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    box = np.zeros_like(mask)
    box[y : y + height, x : x + width] = True
    return box


def stamped(image):
    """A harmless mark that no other good part has."""
    return cv2.circle(image.copy(), (70, 100), 6, (20, 60, 220), -1)


@pytest.fixture(scope="module")
def enrolment(tmp_path_factory, write_image, home):
    root, rng, samples = tmp_path_factory.mktemp("weak"), np.random.default_rng(3), []
    for index in range(30):
        samples.append(Sample(write_image(plate(rng, None, SIZE)[0], root / f"good{index}.png")))
    for index in range(6):
        samples.append(Sample(write_image(plate(rng, "stain", SIZE)[0], root / f"stain{index}.png"), ("stain",)))
        image, mask = plate(rng, "scratch", SIZE)
        path, marks = write_image(image, root / f"scratch{index}.png"), {"scratch": box_round(mask)}
        samples.append(Sample(path, ("scratch",), lambda size, marks=marks: marks, frozenset(marks)))
    config = EnrolmentConfig(yield_=0.8, overrides=dict.fromkeys(differences.NAMES, 1.0))  # The probe alone answers.
    made = Enrolment(samples, config, None, home / "cache" / "looktwice")
    # The stamp goes on an image that calibrates, and so teaches nothing.
    odd = next(iter(made._calibrating())).path
    write_image(stamped(images.load(odd)), odd)
    return Enrolment(samples, made.config, None, made.cache), odd


@pytest.fixture(scope="module")
def checkpoint(enrolment):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(learning, "STEPS", 300)
        return enrolment[0].run()


def found(inspector, image):
    return {finding.defect: finding.mask for finding in inspector.inspect(image, Request()).findings if finding.found}


@pytest.mark.parametrize("defect", ["stain", "scratch"])
def test_a_defect_with_no_outline_gets_its_name_and_one(checkpoint, defect):
    rng, inspector, overlaps = np.random.default_rng(8), checkpoint.decider(), []
    for _ in range(5):
        image, truth = plate(rng, defect, SIZE)
        mask = found(inspector, image)[defect]
        overlaps.append((masks.iou(mask, truth), masks.iou(mask, box_round(truth))))
    with_outline, with_box = np.mean(overlaps, axis=0)
    assert with_outline > 0.5
    assert defect == "stain" or with_box < with_outline / 2  # A scratch fills little of the box that taught it.


def test_an_image_with_no_mask_teaches_nothing_normal(enrolment, checkpoint):
    made, bank = enrolment[0], checkpoint.network.probe.bank.numpy()
    banked = {}
    for sample in made.product.samples:
        (tile,) = made.product.encoded(made.runner, sample).tiles
        banked[sample.path.stem] = int(np.isin(tile.features[..., 0], bank[:, 0]).sum())
    assert max(banked[f"stain{index}"] for index in range(6)) <= 2  # Two floats can be equal by chance.
    assert min(banked[f"scratch{index}"] for index in range(6)) > 100


def test_a_good_image_that_failed_passes_afterwards(enrolment, checkpoint):
    odd, review, inspector = enrolment[1], checkpoint.manifest["training"]["review"], checkpoint.decider()
    assert str(odd) in review["exceptions"]
    assert len(review["exceptions"]) >= 2  # A yield of 80% fails some of the others that calibrate, too.
    assert (review["false_rejects"], review["escapes"]) == ({}, {})
    another_picture = np.random.default_rng(0).normal(images.load(odd), 0.5).round().clip(0, 255).astype(np.uint8)
    for image in (*map(Path, review["exceptions"]), another_picture):
        assert [finding for finding in inspector.inspect(image, Request()).findings if finding.found] == []


def test_exceptions_only_lower_scores_and_are_saved_and_exported(untrained_inspector, tmp_path):
    checkpoint = untrained_inspector()
    width = checkpoint.network.backbone.spec.feature_width
    probe = checkpoint.network.probe = Probe(width, defects=1, bank=4, members=1)
    features = torch.cat([unit(torch.randn(1, 9, 8, width - LEARNED)), unit(torch.randn(1, 9, 8, LEARNED))], dim=-1)
    before = probe(features)[0].detach().numpy()
    probe.set_exceptions(features[0, 2, 3:5], torch.tensor([1.0, 2.0]))
    expected = before.copy()
    expected[0, :, 2, 3:5] -= [1, 2]
    checkpoint.save(tmp_path / "checkpoint")
    export({"inspect": Checkpoint.load(tmp_path / "checkpoint")}, tmp_path / "repository")
    run = open_release(next((tmp_path / "repository" / "models").glob("inspect.*.decide"))).run
    assert scores(run("enrolled", {"features": features.numpy()}), "logits") == pytest.approx(expected, abs=1e-4)


def test_the_manifest_and_the_report_say_what_was_learned_from(enrolment, checkpoint, capsys):
    made, odd = enrolment
    training = json.loads(json.dumps(checkpoint.manifest["training"]))
    assert training["parts"] == 42
    assert training["image_digests"] == sorted(digest(images.load(sample.path)) for sample in made.product.samples)
    thresholds = checkpoint.manifest["settings"]["product"]["thresholds"]
    assert len(training["held_out_defects"]) == 12
    for held_out in training["held_out_defects"]:
        assert held_out["scores"][held_out["defects"][0]] >= thresholds[held_out["defects"][0]]
    enrolment_report.report(Path("out"), checkpoint.manifest, None)
    said = capsys.readouterr().out
    assert "6 boxed, expected catch 100%" in said
    assert "6 with no mask, expected catch 100%" in said
    assert f"{odd}: failed as" in said


def test_what_cannot_be_put_right_is_named_with_the_reason(called, write_image, tmp_path, monkeypatch):
    monkeypatch.setattr(learning, "STEPS", 100)
    monkeypatch.setattr(learning, "SEARCH_STEPS", 50)
    rng = np.random.default_rng(4)
    for index in range(3):
        write_image(plate(rng, None, (84, 84))[0], tmp_path / "in" / "OK" / f"{index}.png")
    stain = plate(rng, "stain", (84, 84))[0]
    write_image(stain, tmp_path / "in" / "NG" / "stain.png")
    command = "enroll", tmp_path / "in", "--out"
    deaf = [word for name in ("defect", "unknown", *differences.NAMES) for word in ("--threshold", f"{name}=1")]
    said = called(*command, tmp_path / "deaf", *deaf)
    assert said.err.startswith("Read 4 images")
    assert "1 defective image(s) still pass" in said.out
    assert "stain.png: it scores" in said.out

    stain[0, 0] += 1  # The same part, filed as good too.
    write_image(stain, tmp_path / "in" / "OK" / "twin.png")
    said = called(*command, tmp_path / "torn").out
    assert "stain.png: it scores" in said or "twin.png: it fails" in said


@pytest.mark.parametrize(("excess", "blocked"), [(1.0, True), (9.0, False)])
def test_no_exception_may_pass_a_known_defect(excess, blocked):
    patch = unit(torch.ones(1, 2 * LEARNED)) * 2**0.5
    feedback = Feedback(None, None, Probe(2 * LEARNED, defects=1, bank=1, members=1), None, {})
    caught = {Sample(Path("dent.png"), ("dent",)): Alarms(patch, torch.tensor([excess]))}
    obstacle = feedback._obstacle(Alarms(patch, torch.tensor([0.5])), caught)
    assert obstacle == ("an exception would pass dent.png too. Check both labels" if blocked else None)


def test_defective_images_alone_need_masks(write_image, tmp_path):
    path = write_image(plate(np.random.default_rng(0), "stain", SIZE)[0], tmp_path / "0.png")
    with pytest.raises(InputError, match="nothing shows what is normal"):
        Enrolment([Sample(path, ("stain",))], EnrolmentConfig(), None, tmp_path)


def test_bags_follow_the_boxes_and_keep_off_masks_and_ignored_patches():
    defects, cover, watched = ["dent", "defect", "pit"], np.zeros((3, 8, 8), np.float32), np.ones((8, 8), bool)
    cover[0, 1, 1:4], cover[0, 5, 5], watched[7] = (1, 1, 0.2), 0.1, False
    sample = Sample(Path("a.png"), ("dent", "defect"), boxed=frozenset(["dent"]))
    first, second, whole = weak_labels.make_bags(sample, defects, cover, ["defect"], watched)
    assert (np.argwhere(first.region).tolist(), np.argwhere(second.region).tolist()) == ([[1, 1], [1, 2]], [[5, 5]])
    assert whole.region.sum() == 64 - 8 - 4
    assert first.target.tolist() == [1, 0, 0]
    assert np.array_equal(whole.target, [np.nan, 1, np.nan], equal_nan=True)  # An unnamed defect may be any.
