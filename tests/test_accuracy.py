"""Floors on real images, through the commands and the exported graphs, so that accuracy cannot be lost unseen.

All images are from the training splits, and are shrunk to keep the test short. Each floor leaves room for a few
images to change sides, as they may where training runs in another precision. `pytest -s` prints the figures.
"""

import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from looktwice.cli import main, options
from looktwice.client import Embedded
from looktwice.core.imaging import masks
from looktwice.export.precision import acceptance

SIDE = 168
PRECISIONS = ["fp32", "int8"]
KNOWN, UNKNOWN = ("airplane", "automobile", "cat", "deer"), ("bird", "dog", "ship", "truck")
ONE_SHOT = [
    ("bottle", "broken_large"),
    ("bottle", "broken_small"),
    ("leather", "cut"),
    ("steel", "scratches"),
    ("steel", "patches"),
    ("tile", "crack"),
    ("wood", "hole"),
]


def run(*arguments):
    assert not main.app([*map(str, arguments)], standalone_mode=False)


def shrunk(path):
    return np.asarray(Image.open(path).resize((SIDE, SIDE), Image.Resampling.BOX))


def examples(product, defect):
    """Each image of a defect, and its mask, which is empty for a good image."""
    found = []
    for path in sorted((product / "images" / defect).iterdir()):
        mask = np.zeros((SIDE, SIDE)) if defect == "good" else shrunk(product / "masks" / defect / f"{path.stem}.png")
        found.append((shrunk(path), mask > 127))
    return found


def found_iou(answer, truth):
    found = [finding.mask for finding in answer.findings if finding.found]
    return masks.iou(masks.union(found), truth) if found else 0.0


def auroc(positives, negatives):
    return roc_auc_score([1] * len(positives) + [0] * len(negatives), [*positives, *negatives])


def assert_floors(figures, **floors):
    print({name: round(float(value), 3) for name, value in figures.items()})
    assert {name: value for name, value in figures.items() if not value >= floors[name]} == {}


@pytest.fixture(scope="module")
def fit(shared):
    return shared("defects") / "fit"


@pytest.fixture(scope="module")
def cifar(shared):
    """Images of a class, from `first` up to `last`. Files are named by their kind, so they are shuffled first."""
    root = shared("classes") / "cifar10" / "train"

    def images(name, first, last):
        paths = sorted((root / name).iterdir())
        return [paths[index] for index in np.random.default_rng(0).permutation(len(paths))[first:last]]

    return images


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("accuracy")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(options, "cache_home", lambda: folder / "cache")
        # Export refuses INT8 when it strays from FP32, which on so few images is partly chance. The floors judge here.
        for limit, lifted in (("SCORE_TOLERANCE", 100), ("LOGIT_TOLERANCE", 100), ("LEAST_MASK_IOU", 0)):
            patch.setattr(acceptance, limit, lifted)
        yield folder


def exported(checkpoint, images):
    """A runner for each precision."""
    runners = {}
    for precision in PRECISIONS:
        repository = checkpoint.with_name(f"{checkpoint.name}-{precision}")
        checked_on = [] if precision == "fp32" else ["--images", images]
        run("export", checkpoint, "--out", repository, "--precision", precision, *checked_on)
        runners[precision] = Embedded(repository)
    return runners


@pytest.fixture(scope="module")
def bottles(fit):
    """For each kind of bottle, those to enroll and those to test on."""
    enrolled = {"broken_large": 4, "broken_small": 4, "contamination": 4, "good": 30}
    every = {defect: examples(fit / "bottle", defect) for defect in enrolled}
    return {defect: (every[defect][:count], every[defect][count:]) for defect, count in enrolled.items()}


@pytest.fixture(scope="module")
def inspectors(work, bottles, write_image):
    """Enrolled on bottles. Like any inspection model, it also answers from supports, with the default segmenter."""
    for defect, (enrolled, _) in bottles.items():
        for index, (image, mask) in enumerate(enrolled):
            for folder in ["bottles", "few-bottles"] if index < 3 else ["bottles"]:
                write_image(image, work / folder / "images" / defect / f"{index}.png")
                if mask.any():
                    write_image(mask, work / folder / "masks" / defect / f"{index}.png")
    run("enroll", work / "bottles", "--out", work / "inspector")
    return exported(work / "inspector", work / "few-bottles")


@pytest.fixture(scope="module")
def classifiers(work, cifar):
    for name in KNOWN:
        for folder, count in (("classes", 20), ("few-classes", 6)):
            (work / folder / name).mkdir(parents=True)
            for path in cifar(name, 0, count):
                shutil.copy(path, work / folder / name)
    run("train", "classifier", work / "classes", "--out", work / "classifier", "--prompted-share", 0)
    return exported(work / "classifier", work / "few-classes")


@pytest.mark.parametrize("precision", PRECISIONS)
def test_one_shot(inspectors, fit, bottles, precision):
    runner, defective, good, overlaps = inspectors[precision], [], [], []
    for product, defect in ONE_SHOT:
        support, *queries = examples(fit / product, defect)[:5]
        for image, truth in queries:
            defective.append(runner.inspect(image, [support]))
            overlaps.append(found_iou(defective[-1], truth))
        if product == "bottle":
            good += [runner.inspect(image, [support]) for image, _ in bottles["good"][1][:6]]
    figures = {
        "caught": np.mean(np.array(overlaps) >= 0.3),
        "mean_iou": np.mean(overlaps),
        "good_passed": np.mean([answer.verdict == "pass" for answer in good]),
    }
    assert_floors(figures, caught=0.71, mean_iou=0.45, good_passed=0.75)  # Measured: 0.79, 0.49, 0.83.


@pytest.mark.parametrize("precision", PRECISIONS)
def test_enrolled(inspectors, bottles, precision):
    failed, overlaps, named = [], [], []
    for defect, (_, tested) in bottles.items():
        for image, truth in tested if defect != "good" else ():
            answer = inspectors[precision].inspect(image)
            failed.append(answer.verdict == "fail")
            overlaps.append(found_iou(answer, truth))
            named.append(any(finding.found and finding.defect == defect for finding in answer.findings))
    passed = [inspectors[precision].inspect(image).verdict == "pass" for image, _ in bottles["good"][1]]
    figures = {
        "failed": np.mean(failed),
        "mean_iou": np.mean(overlaps),
        "named": np.mean(named),
        "good_passed": np.mean(passed),
    }
    # Measured: 1.00, 0.56, 0.79, 1.00.
    assert_floors(figures, failed=0.89, mean_iou=0.5, named=0.63, good_passed=0.85)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_classify(classifiers, cifar, precision):
    def answers(names):
        return [(name, classifiers[precision].classify(path)) for name in names for path in cifar(name, 20, 40)]

    known, unknown = answers(KNOWN), answers(UNKNOWN)
    figures = {
        "accuracy": np.mean([answer.best_class == name for name, answer in known]),
        "auroc": auroc([answer.score for _, answer in known], [answer.score for _, answer in unknown]),
        "known_accepted": np.mean([answer.known for _, answer in known]),
        "unknown_refused": np.mean([not answer.known for _, answer in unknown]),
    }
    # Measured: 1.00, 0.987, 1.00, and 0.85 in FP32 or 0.78 in INT8.
    assert_floors(figures, accuracy=0.96, auroc=0.975, known_accepted=0.92, unknown_refused=0.7)
