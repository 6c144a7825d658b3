import json
import os
import resource
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from looktwice.client import Client, Embedded
from looktwice.core.errors import InputError, LooktwiceError
from looktwice.core.store import ensembles, manifest
from looktwice.evaluation import recalibration
from looktwice.export import releases
from looktwice.export.exporter import export
from looktwice.serve import server
from looktwice.train.checkpoint import Checkpoint


def republish(repository, threshold):
    return releases.republish(repository, "classify", partial(recalibration.with_threshold, threshold=threshold))


def test_an_update_and_a_rollback_under_load_fail_and_mix_nothing(called, tiny, tiny_checkpoint, parts):
    image, checkpoint, answers, stop = parts / "nut" / "0.png", Checkpoint.load(tiny_checkpoint), [], threading.Event()
    checkpoint.network.head.bias += 1
    checkpoint.manifest["settings"]["threshold"] = 42.0
    old = Embedded(tiny).classify(image)
    with server.serve(tiny) as running, Client(running.url, patience=0) as client, ThreadPoolExecutor() as pool:

        def load():
            while not stop.wait(0.02):
                answers.append(client.classify(image))

        def until(release):
            assert any(stop.wait(0.1) or answers[-1].release == release for _ in range(600))

        loads = [pool.submit(load) for _ in range(2)]
        try:
            export({"classify": checkpoint}, tiny)
            until((new := Embedded(tiny).classify(image)).release)
            assert old.release in called("rollback", tiny, "--url", running.url).err
            until(old.release)
        finally:
            stop.set()
        [each.result() for each in loads]
    assert abs(new.score - old.score) > 0.1
    for answer in answers:
        expected = {old.release: old, new.release: new}[answer.release]
        assert (answer.threshold, answer.score) == (expected.threshold, pytest.approx(expected.score, abs=1e-3))


def test_a_clone_leaves_the_live_files_untouched(tiny):
    """A Triton that polls them reloads a model when a ctime changes, as it does with a new hard link."""

    def times():
        return {file: file.stat().st_ctime_ns for file in tiny.glob("models/**/*")}

    before = times()
    with releases.changing(tiny) as staging:
        releases.clone(ensembles.current(tiny, "classify"), staging)
    assert times() == before


@pytest.mark.parametrize("version", [1, 2])
def test_an_old_release_is_cloned_with_todays_code(released, tmp_path, monkeypatch, version):
    monkeypatch.setattr(releases, "POLL_SECONDS", 0)
    repository = shutil.copytree(released(version) / "repository", tmp_path / "repository")
    shutil.rmtree(repository / "models" / "trained", ignore_errors=True)
    image, query = (released(version) / "images" / name for name in ("nut.png", "query.png"))
    classified, inspected = Embedded(repository).classify(image), Embedded(repository).inspect(query)
    new = republish(repository, 42.0), releases.republish(repository, "inspect", lambda settings: settings)
    with server.serve(repository) as running, Client(running.url) as client:
        answers = client.classify(image), client.inspect(query)
    assert tuple(answer.release for answer in answers) == new
    assert (answers[0].threshold, answers[0].score) == (42.0, pytest.approx(classified.score, abs=1e-3))
    confidences = [[finding.confidence for finding in each.findings] for each in (answers[1], inspected)]
    assert confidences[0] == pytest.approx(confidences[1], abs=1e-3)


def test_a_calibration_is_recorded_and_replaces_only_what_was_measured(tiny, monkeypatch):
    monkeypatch.setattr(releases, "POLL_SECONDS", 0)
    measured = Embedded(tiny).describe("classify")["release"]
    calibrate = partial(releases.republish, tiny, "classify", lambda settings: settings, replaces=measured)
    calibrate(calibration={"share": 0.9})
    assert manifest.read(ensembles.current(tiny, "classify"), "release")["calibration"].keys() == {"at", "share"}
    with pytest.raises(InputError, match="changed while it was being measured"):
        calibrate()


def test_only_the_last_release_and_those_still_draining_are_kept(tiny, monkeypatch):
    monkeypatch.setattr(releases, "POLL_SECONDS", 0)
    made = [republish(tiny, threshold) for threshold in range(3)]
    assert len(list(tiny.glob("models/*.decide"))) == 4
    monkeypatch.setattr(releases, "DEADLINE", 0)
    made.append(republish(tiny, 3))
    assert {step.name.split(".")[1] for step in tiny.glob("models/*.*")} == set(made[-2:])
    assert [releases.roll_back(tiny, "classify") for _ in range(2)] == made[-2:]


def killed_at(step, work):
    """Whether `work` was killed, at its `step`-th change to the file system."""
    if (child := os.fork()) == 0:
        changes = []

        def count(event, arguments):
            if event in ("os.rename", "os.mkdir", "os.remove", "os.rmdir", "os.link", "os.utime"):
                changes.append(event)
                if len(changes) == step:
                    os.kill(os.getpid(), signal.SIGKILL)

        try:
            sys.addaudithook(count)
            work()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_at_any_moment_leaves_a_whole_repository(tiny, parts, monkeypatch):
    monkeypatch.setattr(releases, "POLL_SECONDS", 0)
    monkeypatch.setattr(releases, "DEADLINE", 0)
    monkeypatch.setattr(manifest, "flush", lambda folder: None)
    seen, step = {Embedded(tiny).describe("classify")["threshold"]}, 0
    while killed_at(step := step + 3, partial(republish, tiny, step)):
        threshold = Embedded(tiny).classify(parts / "nut" / "0.png").threshold
        assert threshold in seen | {step}
        seen.add(threshold)
        for decide in tiny.glob("models/*.decide"):  # Half a release would be no fallback.
            assert (decide.with_suffix(".classify") / "1" / "model.onnx").exists()
    assert step > 30
    assert not (tiny / ".staging").exists()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_at_any_moment_leaves_a_whole_checkpoint(tmp_path):
    def save(value):
        with manifest.staged(tmp_path / "out", "checkpoint") as staging:
            (staging / "weights").write_text(str(value))
            manifest.write(staging, "checkpoint", {"value": value})

    save(step := 0)
    while killed_at(step := step + 1, partial(save, step)):
        assert manifest.read(tmp_path / "out", "checkpoint")["value"] == int((tmp_path / "out" / "weights").read_text())
    assert step > 5


def test_a_full_disk_leaves_the_previous_output_whole(tiny, tiny_checkpoint, tmp_path):
    folder, before = shutil.copytree(tiny_checkpoint, tmp_path / "checkpoint"), ensembles.current(tiny, "classify")
    checkpoint, limits = Checkpoint.load(folder), resource.getrlimit(resource.RLIMIT_FSIZE)
    with releases.changing(tiny) as staging:
        decide, document = releases.clone(before, staging)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))  # Writes then fail as they do on a full disk.
        try:
            for write in (partial(checkpoint.save, folder), partial(manifest.write, decide, "release", document)):
                with pytest.raises((OSError, LooktwiceError), match="too large"):
                    write()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Checkpoint.load(folder).manifest == checkpoint.manifest
    assert manifest.read(before, "release")["release"] in before.name


@pytest.mark.parametrize("file", ["*.classify/1/model.onnx", "*.decide/manifest.json", "classify/config.pbtxt"])
def test_a_damaged_repository_is_refused_by_name(tiny, parts, file):
    (damaged,) = tiny.glob(f"models/{file}")
    damaged.write_bytes(damaged.read_bytes()[:99])
    with pytest.raises(LooktwiceError, match=f"{damaged}.* damaged"):
        Embedded(tiny).classify(parts / "nut" / "0.png")


def test_a_newer_format_is_refused_by_name(tiny):
    (tiny / "manifest.json").write_text(json.dumps({"looktwice": "repository", "format_version": 99}))
    with pytest.raises(InputError, match=f"{tiny} has format version 99"):
        Embedded(tiny)
