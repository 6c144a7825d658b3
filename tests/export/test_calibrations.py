from dataclasses import asdict, replace

import pytest

from looktwice.core.errors import InputError
from looktwice.core.store import ensembles, manifest
from looktwice.core.store.repository import read_settings
from looktwice.export import calibrations, releases
from looktwice.export.precision import acceptance
from looktwice.train.checkpoint import Checkpoint


def served(repository, name="classify"):
    return manifest.read(ensembles.current(repository, name), "release")


def calibrate(repository):
    releases.republish(repository, "classify", lambda settings: replace(settings, threshold=-0.123))


def test_a_calibration_outlives_exports_of_its_checkpoint_in_any_precision(called, tiny, tiny_checkpoint, parts):
    own = read_settings(served(tiny))
    calibrate(tiny)
    record = served(tiny)["calibration"]
    for options in (["--precision", "int8", "--images", parts], []):
        assert "keeps the calibrated thresholds" in called("export", tiny_checkpoint, "--out", tiny, *options).err
        assert (read_settings(served(tiny)).threshold, served(tiny)["calibration"]) == (-0.123, record)
    assert read_settings(served(tiny)).plain.offset == pytest.approx(own.plain.offset)

    assert "own thresholds" in called("export", tiny_checkpoint, "--out", tiny, "--reset-calibration").err
    assert read_settings(served(tiny)) == own
    assert "calibration" not in served(tiny)


def test_other_weights_bring_their_own_thresholds_and_say_so(tiny, tiny_checkpoint):
    calibrate(tiny)
    checkpoint = Checkpoint.load(tiny_checkpoint)
    checkpoint.network.bank[0, 0] += 0.01
    settings, origin = calibrations.starting_point("classify", checkpoint, tiny, reset=False)
    assert settings == read_settings(checkpoint.manifest)
    assert origin["dropped_calibration_of"] == served(tiny)["release"]


def test_an_enrolled_calibration_is_carried_over_without_the_shift_of_its_precision(released, tmp_path, monkeypatch):
    checkpoint = Checkpoint.load(released(2) / "enrolled")
    own = read_settings(checkpoint.manifest)
    calibrated = replace(own, product=own.product.shifted(0.5))
    shift = [0.1 * (index + 1) for index, _ in enumerate(own.product.thresholds)]
    # As format 2 wrote it, with no digest of its checkpoint.
    release = checkpoint.manifest | {"release": "old", "precision": "int8", "calibration": {}}
    release["settings"] = asdict(acceptance.shifted(calibrated, shift))
    monkeypatch.setattr(calibrations, "_served", lambda *_: release)
    with pytest.raises(InputError, match="--reset-calibration"):
        calibrations.starting_point("plates", checkpoint, tmp_path, reset=False)

    release["precision_shift"] = shift
    settings, _ = calibrations.starting_point("plates", checkpoint, tmp_path, reset=False)
    assert settings.product.thresholds == pytest.approx(calibrated.product.thresholds)
