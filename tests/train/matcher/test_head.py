import copy
import random
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from looktwice.dataset.synthetic.shots import GOOD
from looktwice.train.matcher import pretraining
from looktwice.train.matcher.default import default_checkpoint
from looktwice.train.matcher.drawn_products import drawn_product
from looktwice.train.matcher.encoder import DINOV2_SMALL
from looktwice.train.matcher.head import Head
from looktwice.train.matcher.scorer import Whiten

UNSEEN_SEEDS = range(6)  # The shipped head learned from the products of seeds 1200 and up.


@pytest.fixture(scope="module")
def network():
    return default_checkpoint().network


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("drawn")


@pytest.fixture(scope="module")
def products(network, cache):
    drawn = [drawn_product(network.backbone, seed, cache) for seed in UNSEEN_SEEDS]
    return [product for product in drawn if max(product.kinds) != GOOD]


@pytest.fixture(scope="module")
def hints(network, products):
    return [hint for product in products for hint in pretraining._hints(network.head, product)]


@torch.no_grad()
def losses(head, products, hints):
    """The matcher's and the refiner's training losses, on the same draws at every call."""
    random.seed(0)
    torch.manual_seed(0)
    matcher = np.mean([pretraining._episode_loss(head, product).item() for product in products * 2])
    return {"matcher": matcher, "refiner": pretraining._refiner_loss(head, hints * 2).item()}


def untrained(head, *parts):
    torch.manual_seed(0)
    changed, fresh = copy.deepcopy(head), Head(DINOV2_SMALL)
    for part in parts:
        changed.get_submodule(part).load_state_dict(fresh.get_submodule(part).state_dict())
    return changed


def test_the_exported_whitener_equals_the_exact_one_at_the_worst_conditioning():
    torch.manual_seed(0)
    normal = torch.randn(1, 1, 40, 1) * torch.randn(DINOV2_SMALL.feature_width)
    (iterated,), (exact,) = Whiten().eval()(normal), Whiten().train()(normal)
    precision = exact @ exact.T
    assert (iterated @ iterated.T - precision).abs().max() < 1e-3 * precision.abs().max()


@pytest.mark.parametrize(
    ("part", "loss"), [("projection.learned", "matcher"), ("matcher", "matcher"), ("refiner", "refiner")]
)
def test_each_part_of_the_shipped_head_has_learned(network, products, hints, part, loss):
    shipped = losses(network.head, products, hints)[loss]
    with_random_weights = losses(untrained(network.head, part), products, hints)[loss]
    assert shipped < 0.7  # It is 0.52 for the matcher, and 0.60 for the refiner.
    assert shipped < 0.75 * with_random_weights


def test_the_script_trains_a_head_like_the_shipped_one(network, products, hints, cache, tmp_path, request):
    matmul = torch.backends.mkldnn.matmul  # The script sets its precision for the whole process.
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    pretraining.pretrain(cache, tmp_path / "head.safetensors", products=2, matcher_steps=30, refiner_steps=20, seed=0)
    made = Head(DINOV2_SMALL)
    made.load_state_dict(load_file(tmp_path / "head.safetensors"))
    own_hints = [hint for product in products[:2] for hint in pretraining._hints(made, product)]
    after = losses(made, products[:2], own_hints)
    before = losses(untrained(made, "projection.learned", "matcher", "refiner"), products[:2], own_hints)
    assert after["matcher"] < 0.5 * before["matcher"]
    assert after["refiner"] < 0.95 * before["refiner"]
    overlap = made.projection.positions @ network.head.projection.positions.T
    assert overlap.square().sum() / len(overlap) > 0.95
