"""The demo: both jobs from images to answers."""

import shlex
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from ..client import Embedded
from ..client.pictures import BLUE, GREEN, RED, Colour, contact_sheet, outlined
from ..core.imaging import masks
from ..core.store import manifest
from ..dataset.classes import find_classes
from ..dataset.synthetic import drawings
from ..export.exporter import export
from ..train.classifier.config import ClassifierConfig, PromptConfig
from ..train.classifier.knowledge import gather
from ..train.classifier.training import train_classifier
from ..train.matcher.default import default_checkpoint

IMAGES_PER_CLASS = 25
SENTENCES = """\
bracket: A bracket is a bent strip with holes that holds up a shelf.
gear: A gear is a wheel with teeth that turns another gear.
nut: A nut has six sides and a threaded hole.
screw: A screw has a head, a thread and a point.
"""
NEXT = """
Pictures of these answers: {out}/classify.png and {out}/inspect.png

Classify your own images, given a folder for each class:
  {command} train classifier IMAGES --out checkpoint
  {command} export checkpoint --out repository
  {command} classify IMAGE... --repository repository

Inspect your own parts, given one marked example or a good part:
  {command} inspect IMAGE... --support EXAMPLE --mask MASK --out masks
  {command} inspect IMAGE... --good GOLDEN --out masks

With the "triton" extra (make install), serve the demo's models and call them from another terminal:
  {command} serve {out}/repository
  {command} classify {out}/new-parts --url 127.0.0.1:8001
  {command} inspect {out}/plates --support {out}/support.png --mask {out}/support-mask.png --url 127.0.0.1:8001"""

Panel = tuple[np.ndarray, str, Colour]


def run_demo(out: Path) -> None:
    manifest.check_replaceable(out, "demo")
    out.mkdir(parents=True, exist_ok=True)
    manifest.write(out, "demo", {})
    rng = np.random.default_rng(0)
    print("Every image in this demo is drawn by looktwice; none is a photograph.\nTraining a classifier ...")
    for kind in drawings.KNOWN:
        for index in range(IMAGES_PER_CLASS):
            _save(drawings.hardware(rng, kind), out / "classes" / kind / f"{index}.png")
    (out / "sentences.txt").write_text(SENTENCES, encoding="utf-8")
    config = ClassifierConfig(accept=0.99, prompts=PromptConfig(epochs=3))
    classes = find_classes(out / "classes")
    classifier = train_classifier(classes, config, gather(list(classes), [out / "sentences.txt"], 1.0, out))
    classifier.save(out / "checkpoint")
    print("Exporting it and the default segmenter, and checking both against PyTorch ...")
    export({"classify": classifier, "inspect": default_checkpoint()}, out / "repository")
    with Embedded(out / "repository") as runner:
        _classify(runner, rng, out)
        panels = [*_inspect(runner, rng, out), *_compare(runner, rng, out)]
    contact_sheet(panels, len(panels)).save(out / "inspect.png")
    print(NEXT.format(out=shlex.quote(str(out)), command=shlex.quote(sys.argv[0])))


def _classify(runner: Embedded, rng: np.random.Generator, out: Path) -> None:
    print(f"\nClassifying new parts. It has never seen a {' or a '.join(drawings.UNKNOWN)}.")
    panels = []
    for kind in (*drawings.KNOWN, *drawings.UNKNOWN):
        image = _save(drawings.hardware(rng, kind), out / "new-parts" / f"{kind}.png")
        answer = runner.classify(image)
        print(
            f"  {kind:<8} -> {answer.label or 'unknown':<8} score {answer.score:6.2f}, threshold {answer.threshold:.2f}"
        )
        panels.append((image, answer.label or "unknown", GREEN if answer.known else RED))
    contact_sheet(panels, len(panels)).save(out / "classify.png")


def _inspect(runner: Embedded, rng: np.random.Generator, out: Path) -> list[Panel]:
    print("\nInspecting plates, from one marked scratch.")
    support, mask = drawings.plate(rng, "scratch")
    _save(support, out / "support.png")
    (out / "support-mask.png").write_bytes(masks.encode(mask))
    panels = [(outlined(support, mask, BLUE), "the marked example", BLUE)]
    for index, defect in enumerate(("scratch", None, "scratch", None, "scratch")):
        image = _save(drawings.plate(rng, defect)[0], out / "plates" / f"{index}-{defect or 'good'}.png")
        answer = runner.inspect(image, [(support, mask)])
        (finding,) = answer.findings
        print(
            f"  {defect or 'good':<8} -> {answer.verdict:<8} "
            f"confidence {finding.confidence:.2f}, threshold {finding.threshold:.2f}"
        )
        colour = RED if finding.found else GREEN
        panels.append((outlined(image, finding.mask, RED), f"{answer.verdict} ({finding.confidence:.2f})", colour))
    return panels


def _compare(runner: Embedded, rng: np.random.Generator, out: Path) -> list[Panel]:
    print("\nComparing a plate with a golden sample.")
    golden = _save(drawings.plate(rng)[0], out / "golden.png")
    image = _save(drawings.plate(rng, "missing hole")[0], out / "missing-hole.png")
    answer = runner.inspect(image, good=[golden])
    finding = max(answer.findings, key=lambda finding: finding.confidence)
    print(f"  no-hole  -> {answer.verdict:<8} {finding.defect}, confidence {finding.confidence:.2f}")
    caption = f"{answer.verdict}: {finding.defect}" if finding.found else answer.verdict
    return [
        (golden, "the golden sample", BLUE),
        (outlined(image, finding.mask, RED), caption, RED if finding.found else GREEN),
    ]


def _save(rgb: np.ndarray, path: Path) -> np.ndarray:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rgb).save(path)
    return rgb
