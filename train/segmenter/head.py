"""The learned parts of the default segmenter, which ship as `head.safetensors`."""

from pathlib import Path

from torch import nn

from .encoder import Projection
from .matcher import Matcher
from .refiner import Refiner

SHIPPED = Path(__file__).with_name("head.safetensors")


class Head(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.projection, self.matcher, self.refiner = Projection(), Matcher(), Refiner()
