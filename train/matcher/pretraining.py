"""Train the default segmenter's head on drawn products, and on nothing else.

python -m looktwice.train.matcher.pretraining --cache DIR --out train/matcher/head.safetensors
"""

import random
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
import typer
from safetensors.torch import save_file
from torch.nn import functional

from ...core.imaging.tiling import PATCH, in_pixels, relative
from ...core.inspection import instances
from ...core.inspection.matcher import clear_patches, defect_counts
from ...core.progress import track
from ...dataset.synthetic.shots import GOOD
from ..common import pretrained
from ..common.loop import minimise
from ..common.torch_runner import mixed_precision
from .drawn_products import DrawnProduct, drawn_product
from .encoder import DINOV2_SMALL, POSITION_DIRECTIONS, Backbone, summed
from .head import Head
from .scorer import Whiten

# How often the other kind of defect counts as a match. A real defect name covers more looks than a drawn
# kind does, and a head that never meets this passes real defects for being unlike their support.
SAME_NAME = 0.3
CROP = 10  # Patches a side, for the refiner.
CROPS = 12

Hinted = tuple[DrawnProduct, int, torch.Tensor]  # A shot, and the matcher's hint for it.


def pretrain(
    cache: Path = typer.Option(),  # noqa: B008
    out: Path = typer.Option(),  # noqa: B008
    products: int = 1000,
    matcher_steps: int = 5000,
    refiner_steps: int = 4000,
    seed: int = 1200,
) -> None:
    random.seed(seed)
    torch.manual_seed(seed)
    torch.backends.mkldnn.matmul.fp32_precision = "bf16"  # pyright: ignore[reportAttributeAccessIssue]
    cache.mkdir(parents=True, exist_ok=True)
    backbone, head = Backbone(pretrained.load_model(DINOV2_SMALL.name), DINOV2_SMALL), Head(DINOV2_SMALL)
    drawn = [drawn_product(backbone, seed + index, cache) for index in track(range(products), "Drawing")]
    drawn = [product for product in drawn if max(product.kinds) != GOOD]
    head.projection.positions.copy_(position_directions(backbone))
    rates = [(head.projection, 4e-4), (head.matcher, 2e-3)]
    minimise(lambda _: _episode_loss(head, random.choice(drawn)), rates, matcher_steps, "matcher")
    hinted = [example for product in track(drawn, "Hints") for example in _hints(head, product)]
    minimise(
        lambda _: _refiner_loss(head, random.choices(hinted, k=CROPS)),
        [(head.refiner, 3e-3)],
        refiner_steps,
        "refiner",
    )
    save_file({name: tensor.half().contiguous() for name, tensor in head.state_dict().items()}, out)


@torch.no_grad()
def position_directions(backbone: Backbone) -> torch.Tensor:
    """The directions in which features vary across images that are the same everywhere."""
    rng, deviations = np.random.default_rng(0), []
    for size in ((280, 280), (504, 504), (224, 560), (560, 224)):
        grains = [cv2.GaussianBlur(rng.normal(size=size), (0, 0), rng.uniform(0.5, 3)) for _ in range(8)]
        plain = [rng.uniform(40, 200, 3) + grain[..., None] / grain.std() * rng.uniform(2, 25) for grain in grains]
        layers = backbone(torch.from_numpy(np.clip(plain, 0, 255).astype(np.uint8)))
        mean = summed(layers, backbone.spec.width).mean(dim=0).flatten(0, 1)
        deviations.append(mean - mean.mean(dim=0))
    return torch.linalg.svd(torch.cat(deviations), full_matrices=False).Vh[:POSITION_DIRECTIONS]


def _match(
    head: Head, product: DrawnProduct, support: int, references: Sequence[int], queries: Sequence[int]
) -> torch.Tensor:
    shots = [support, *references, *queries]
    features = head.projection(product.layers[shots].float())
    covers = product.cover[shots[: 1 + len(references)]].numpy()
    normal = features[: len(covers)][torch.from_numpy(np.stack([clear_patches(cover) for cover in covers]))][None, None]
    counts = torch.from_numpy(defect_counts(covers[0])).flatten()
    defect = features[0].flatten(0, 1).repeat_interleave(counts, dim=0)[None, None]
    return head.matcher(features[len(covers) :], normal, defect, *Whiten()(normal))[0]


def _episode_loss(head: Head, product: DrawnProduct) -> torch.Tensor:
    kinds = product.kinds
    support = random.choice([shot for shot, kind in enumerate(kinds) if kind != GOOD])
    others = random.sample([shot for shot in range(len(kinds)) if shot != support], len(kinds) - 1)
    count = random.choice([0, 0, 0, 1, 2])
    queries = others[count : count + 4]
    logits = _match(head, product, support, others[:count], queries)
    any_kind = random.random() < SAME_NAME
    wanted = torch.tensor([any_kind or kinds[query] == kinds[support] for query in queries])
    cover = product.cover[queries] * wanted[:, None, None]

    target = torch.from_numpy(relative(cover.cpu().numpy())).to(cover.device)
    positive, probability = cover.amax(dim=(1, 2)) > 0, logits.sigmoid()
    dice = 1 - 2 * (probability * target).sum(dim=(1, 2)) / ((probability**2 + target**2).sum(dim=(1, 2)) + 1e-3)
    # p_f is a maximum, so train the maxima too: low away from the defect, high on it.
    near = functional.max_pool2d(target, 3, 1, 1) > 0
    false_alarm = functional.softplus(logits.masked_fill(near, -30).amax(dim=(1, 2)))
    miss = functional.softplus(-logits.masked_fill(target < 0.5, -30).amax(dim=(1, 2)))
    patches = functional.binary_cross_entropy_with_logits(logits, target)
    return 4 * patches + (dice[positive].sum() + false_alarm.mean() + (miss * positive).mean()) / 2


@torch.no_grad()
def _hints(head: Head, product: DrawnProduct) -> list[Hinted]:
    """The refiner learns from the matcher's own hints, where they touch the defect."""
    hinted = []
    for kind in set(product.kinds) - {GOOD}:
        support, *queries = [shot for shot, other in enumerate(product.kinds) if other == kind]
        for query, logits in zip(queries, _match(head, product, support, [], queries) if queries else [], strict=True):
            hint = torch.from_numpy(instances.hint(logits.sigmoid().numpy()))
            if (hint * (product.cover[query] > 0)).max() > 0.5:
                hinted.append((product, query, hint))
    return hinted


def _crop(product: DrawnProduct, shot: int, hint: torch.Tensor) -> list[torch.Tensor]:
    centre = divmod(int(torch.multinomial((hint**2 + product.cover[shot]).flatten(), 1)), hint.shape[1])
    top, left = (min(max(0, c - random.randint(2, 7)), side - CROP) for c, side in zip(centre, hint.shape, strict=True))
    area = slice(top, top + CROP), slice(left, left + CROP)
    hint = hint[area]
    if random.random() < 0.4:  # Hints on real parts are wider and noisier than on drawn ones.
        hint = torch.maximum(hint, functional.avg_pool2d(hint[None], 3, 1, 1)[0] * random.uniform(1, 3)).clamp(max=1)
    hint = (hint ** random.lognormvariate(0, 0.4) * (1 + 0.15 * torch.randn_like(hint))).clamp(0, 1)
    crop = [product.pixels[shot][in_pixels(area)], product.masks[shot][in_pixels(area)].float(), hint]
    return [part.transpose(0, 1) for part in crop] if random.random() < 0.5 else crop


def _refiner_loss(head: Head, examples: Sequence[Hinted]) -> torch.Tensor:
    pixels, masks, hints = map(torch.stack, zip(*(_crop(*example) for example in examples), strict=True))
    with mixed_precision(pixels.device):
        logits = head.refiner.logits(pixels, hints)
    probability = logits.sigmoid()
    dice = 1 - (2 * (probability * masks).sum(dim=(1, 2)) + PATCH) / ((probability + masks).sum(dim=(1, 2)) + PATCH)
    return 2 * functional.binary_cross_entropy_with_logits(logits, masks) + dice.mean()


if __name__ == "__main__":
    typer.run(pretrain)
