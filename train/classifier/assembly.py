"""The untrained network that a config asks for."""

from collections.abc import Sequence

from ...core.errors import InputError
from ...core.imaging.preprocessing import Preprocessing
from ..common import pretrained
from . import adoption, backbones
from .config import ClassifierConfig
from .network import ClassifierShape, PromptedClassifier
from .vgg import WIDTH, Vgg32


def input_size(config: ClassifierConfig) -> int:
    """The side of the pictures that the network will take."""
    return config.size or (32 if config.scratch else pretrained.input_size(config.classifier or config.backbone))


def assemble(
    config: ClassifierConfig, classes: Sequence[str], bank: int, neighbours: int
) -> tuple[PromptedClassifier, Preprocessing]:
    head, statistics = None, pretrained.IMAGENET
    if config.scratch:
        backbone, preprocessing = Vgg32(), Preprocessing(input_size(config))
    elif config.classifier:
        backbone, head = backbones.load_classifier(config.classifier)
        preprocessing, statistics = (
            adoption.find_preprocessing(config.classifier),
            pretrained.input_statistics(config.classifier),
        )
    else:
        backbone, statistics = backbones.load_backbone(config.backbone), pretrained.input_statistics(config.backbone)
        preprocessing = Preprocessing(input_size(config))
    shape = ClassifierShape(
        len(classes),
        preprocessing.size,
        max(1, round(config.prompts.border * preprocessing.size)),
        *statistics,
        bank,
        neighbours,
        own_head=bool(config.scratch or head),
        quadratic=1 / WIDTH if config.scratch and config.scratch.method == "arpl" else 0.0,
        mirror=not config.paper,
        shrink=config.prompts.shrink,
    )
    try:
        network = PromptedClassifier(backbone, shape)
    except (ValueError, RuntimeError, AssertionError) as error:
        raise InputError(f"the backbone cannot take pictures of {preprocessing.size} px: {error}") from error
    if head:
        rows = adoption.find_rows(network.backbone.config.id2label, classes)
        network.head.weight.data = head.weight[rows]
        network.head.bias.data = 0 * network.head.bias if head.bias is None else head.bias[rows]
    return network, preprocessing
