"""The layout of a repository.

manifest.json
models/NAME/                  the public ensemble, which names the current release's decide step
models/NAME.RELEASE.decide/   the Python step, with the release's manifest, references and `core`
models/NAME.RELEASE.GRAPH/    one ONNX model for each graph
"""

import re
from pathlib import Path

from . import manifest
from .classify import Classifier, ClassifierSettings
from .errors import InputError
from .graphs import Run
from .inspection import Inspector
from .onnx_runner import OnnxRunner
from .settings import InspectorSettings

MODELS = "models"
DECIDE = "decide"
CONFIG = "config.pbtxt"
GRAPH_FILE = "1/model.onnx"


def check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise InputError(f"{name!r} cannot name a model: use up to 64 ASCII letters, digits, - and _")
    return name


def step_name(model: str, release: str, step: str) -> str:
    return f"{model}.{release}.{step}"


def is_public(name: str) -> bool:
    return "." not in name


def make_decider(document: manifest.Manifest, run: Run) -> Classifier | Inspector:
    """The decision maker that a checkpoint's or a release's manifest describes."""
    names = document.get("model", ""), document.get("release", "")
    if document["task"] == "classify":
        return Classifier(run, ClassifierSettings(**document["settings"]), *names)
    return Inspector(run, InspectorSettings.from_json(document["settings"]), *names)


def open_release(decide_step: Path) -> Classifier | Inspector:
    """A release on ONNX Runtime, from the folder of its decide step."""
    release = manifest.read(decide_step, "release")
    files = {
        graph: decide_step.parent / step_name(release["model"], release["release"], graph) / GRAPH_FILE
        for graph in release["graphs"]
    }
    return make_decider(release, OnnxRunner(files))
