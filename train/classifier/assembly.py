"""The untrained network that a recipe asks for."""

from collections.abc import Sequence

from ...core.errors import InputError
from ...core.framing import Framing
from .. import pretrained
from . import adoption, backbones
from .network import PromptedClassifier, Shape
from .recipes import Recipe
from .vgg import WIDTH, Vgg32


def assemble(recipe: Recipe, classes: Sequence[str], bank: int, neighbours: int) -> tuple[PromptedClassifier, Framing]:
    head, statistics = None, pretrained.IMAGENET
    if recipe.scratch:
        backbone, framing = Vgg32(), Framing(recipe.size or 32)
    elif recipe.classifier:
        backbone, head = backbones.load_classifier(recipe.classifier)
        framing, statistics = adoption.find_framing(recipe.classifier), pretrained.input_statistics(recipe.classifier)
    else:
        backbone, statistics = backbones.load_backbone(recipe.backbone), pretrained.input_statistics(recipe.backbone)
        framing = Framing(recipe.size or pretrained.input_size(recipe.backbone))
    shape = Shape(
        len(classes),
        framing.size,
        max(1, round(recipe.prompts.border * framing.size)),
        *statistics,
        bank,
        neighbours,
        own_head=bool(recipe.scratch or head),
        quadratic=1 / WIDTH if recipe.scratch and recipe.scratch.method == "arpl" else 0.0,
        mirror=not recipe.paper,
        shrink=recipe.prompts.shrink,
    )
    try:
        network = PromptedClassifier(backbone, shape)
    except (ValueError, RuntimeError, AssertionError) as error:
        raise InputError(f"the backbone cannot take pictures of {framing.size} px: {error}") from error
    if head:
        rows = adoption.find_rows(network.backbone.config.id2label, classes)
        network.head.weight.data = head.weight[rows]
        network.head.bias.data = 0 * network.head.bias if head.bias is None else head.bias[rows]
    return network, framing
