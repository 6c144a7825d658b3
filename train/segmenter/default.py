"""The segmenter that needs no training by the user."""

from dataclasses import asdict

from safetensors.torch import load_file

from ...core.settings import Gate, InspectorSettings
from .. import pretrained
from ..checkpoint import Checkpoint
from .encoder import BACKBONE
from .head import SHIPPED
from .network import Segmenter

# From `benchmarks/gate.py`, on the fitting split.
GATES = {
    "default": Gate((1.0, 0.25, 0.05), 0.7),
    "paper": Gate((1.0, 1.0, 1.0), 0.2),
    "off": Gate((1.0, 0.0, 0.0), 0.8),
}


def default_checkpoint() -> Checkpoint:
    network = Segmenter(pretrained.load_model(BACKBONE))
    network.head.load_state_dict(load_file(SHIPPED))
    training = {"backbone": BACKBONE, "head": "trained on drawn products only"}
    return Checkpoint(
        network.eval(),
        {"task": "inspect", "settings": asdict(InspectorSettings(GATES)), "training": training},
    )
