import torch
from safetensors.torch import load_file

from looktwice.train.matcher.encoder import DINOV2_SMALL
from looktwice.train.matcher.head import SHIPPED
from looktwice.train.matcher.pretraining import pretrain
from looktwice.train.matcher.scorer import Whiten


def test_the_exported_whitener_equals_the_exact_one_at_the_worst_conditioning():
    torch.manual_seed(0)
    normal = torch.randn(1, 1, 40, 1) * torch.randn(DINOV2_SMALL.feature_width)
    (iterated,), (exact,) = Whiten().eval()(normal), Whiten().train()(normal)
    precision = exact @ exact.T
    assert (iterated @ iterated.T - precision).abs().max() < 1e-3 * precision.abs().max()


def test_the_script_makes_a_head_like_the_shipped_one(tmp_path):
    pretrain(tmp_path / "cache", tmp_path / "head.safetensors", products=2, matcher_steps=30, refiner_steps=20)
    made, shipped = load_file(tmp_path / "head.safetensors"), load_file(SHIPPED)
    assert {name: tensor.shape for name, tensor in made.items()} == {name: t.shape for name, t in shipped.items()}
    assert all(tensor.isfinite().all() for tensor in made.values())
    overlap = made["projection.positions"].float() @ shipped["projection.positions"].float().T
    assert overlap.square().sum() / len(overlap) > 0.95
