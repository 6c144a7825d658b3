"""The layout of a repository.

manifest.json
models/NAME/                  the public ensemble, which names the current release's decide step
models/NAME.RELEASE.decide/   the Python step, with the release's manifest, references and `core`
models/NAME.RELEASE.GRAPH/    one ONNX model for each graph
retired/NAME.RELEASE          an empty file, from the moment when that release was replaced
"""

import re
from collections.abc import Iterable
from pathlib import Path

from ..classifier import Classifier, ClassifierSettings
from ..errors import InputError, LooktwiceError
from ..inspection.inspector import Inspector
from ..inspection.settings import InspectorSettings
from ..runtime.graphs import Run
from ..runtime.runners import RUNNERS, device_of
from ..runtime.targets import find_target
from . import manifest, migrations

MODELS = "models"
DECIDE = "decide"
CONFIG = "config.pbtxt"
GRAPH_FILE = "1/model.onnx"
SUMMARY = "looktwice"  # The ensemble's parameter that holds `summary`.
DEADLINE = 1800  # Seconds a request may take: enough for the largest allowed inspection on two cores.

Settings = ClassifierSettings | InspectorSettings


def check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise InputError(f"{name!r} cannot name a model: use up to 64 ASCII letters, digits, - and _")
    return name


def step_name(model: str, release: str, step: str) -> str:
    return f"{model}.{release}.{step}"


def public_names(available: Iterable[str]) -> list[str]:
    return sorted({name for name in available if "." not in name})


def check_model(model: str, available: Iterable[str], where: object) -> None:
    if model not in (public := public_names(available)):
        raise InputError(f"{where} has no model {model!r}; it has: {', '.join(public) or 'none'}")


def summary(document: manifest.Manifest) -> manifest.Manifest:
    """What a checkpoint's or a release's user needs to know of it."""
    settings = document["settings"]
    found = {name: document[name] for name in ("model", "task", "release", "target", "precision") if name in document}
    if "target" in document:
        found["device"] = find_target(document["target"]).device
    if digests := document.get("training", {}).get("image_digests"):  # So that `evaluate` can leave them out.
        found["image_digests"] = digests
    if "engines" in document:
        found["engines"] = document["engines"]["machine"]
    if document["task"] == "classify":
        return found | {name: settings[name] for name in ("classes", "threshold", "share")}
    inspecting = InspectorSettings.from_json(settings)
    found["segmenters"] = {name: gates["default"].threshold for name, gates in inspecting.cascade.items()}
    if product := inspecting.product:
        found |= {"defects": product.thresholds, "calibrated": product.calibrated}
        found["whole_part"] = product.whole_part and product.whole_part.thresholds
    return found


def summary_here(release: manifest.Manifest) -> manifest.Manifest:
    """A release's `summary`, with the device that would answer in this process, or "unavailable"."""
    try:
        device = device_of(release)
    except LooktwiceError:
        device = "unavailable"
    return summary(release) | {"device": device}


def read_settings(document: manifest.Manifest) -> Settings:
    """The settings in a checkpoint's or a release's manifest. `dataclasses.asdict` turns them back."""
    kind = ClassifierSettings if document["task"] == "classify" else InspectorSettings
    return kind.from_json(document["settings"])


def make_decider(document: manifest.Manifest, run: Run) -> Classifier | Inspector:
    """The decision maker that a checkpoint's or a release's manifest describes."""
    run = migrations.upgrade_graphs(document, run)
    names = document.get("model", ""), document.get("release", "")
    settings = read_settings(document)
    if isinstance(settings, ClassifierSettings):
        return Classifier(run, settings, *names)
    return Inspector(run, settings, *names)


def graph_files(decide_step: Path, release: manifest.Manifest) -> dict[str, Path]:
    """The ONNX file of each of a release's graphs."""
    steps = {graph: step_name(release["model"], release["release"], graph) for graph in release["graphs"]}
    return {graph: decide_step.parent / step / GRAPH_FILE for graph, step in steps.items()}


def open_release(decide_step: Path, device: str | None = None) -> Classifier | Inspector:
    """A release in this process, from the folder of its decide step. By default it runs on `device_of` it."""
    release = manifest.read(decide_step, "release")
    runner = RUNNERS[device or device_of(release)]
    return make_decider(release, runner(graph_files(decide_step, release)))
