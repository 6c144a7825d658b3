"""The learned parts of the default segmenter, which ship as `head.safetensors`."""

from pathlib import Path

from torch import nn

from .encoder import BackboneSpec, Projection
from .refiner import Refiner
from .scorer import Matcher

SHIPPED = Path(__file__).with_name("head.safetensors")


class Head(nn.Module):
    def __init__(self, backbone: BackboneSpec) -> None:
        super().__init__()
        self.projection, self.matcher, self.refiner = Projection(backbone), Matcher(), Refiner()
