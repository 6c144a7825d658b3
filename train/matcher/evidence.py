"""Maps that compare a tile's patches with examples of normal and of a defect, within one feature space.

None depends on what the features mean, so a head that reads them carries over to real products.
Shapes: `patches` [B, n, C], `normal` [m, C], `defect` [k, C].
"""

import torch

from .encoder import unit

NEWTON_STEPS = 12  # Enough for a condition number of C + 1, which the shrinkage guarantees.
CONJUGATE_STEPS = 5
NEIGHBOURHOOD = 3  # Patches this close do not count as a second occurrence within a tile.
NOVELTY_MAPS = 4
LIKENESS_MAPS = 9
SCALARS = 2


def shrunk_covariance(normal: torch.Tensor) -> torch.Tensor:
    centred = normal - normal.mean(dim=0)
    covariance = centred.T @ centred / normal.shape[0]
    return covariance + torch.eye(normal.shape[1], device=normal.device) * (centred.square().mean() + 1e-6)


def inverse_root(covariance: torch.Tensor) -> torch.Tensor:
    """By Newton-Schulz steps, since TensorRT has no linear solve."""
    identity, norm = (
        torch.eye(covariance.shape[0], device=covariance.device),
        covariance.square().sum().sqrt(),
    )
    root, inverse = covariance / norm, identity
    for _ in range(NEWTON_STEPS):
        step = 1.5 * identity - 0.5 * inverse @ root
        root, inverse = root @ step, step @ inverse
    return inverse / norm.sqrt()


def neighbourhood_penalty(features: torch.Tensor) -> torch.Tensor:
    """[n, n] for features [B, h, w, C]: -2 between nearby patches, else 0."""
    rows, columns = (torch.arange(side, device=features.device).float() for side in features.shape[1:3])
    near_rows, near_columns = (((v[:, None] - v).abs() <= NEIGHBOURHOOD).float() for v in (rows, columns))
    count = features.shape[1] * features.shape[2]
    return (-2 * near_rows[:, None, :, None] * near_columns[None, :, None, :]).reshape(count, count)


def residual(patches: torch.Tensor, normal: torch.Tensor) -> torch.Tensor:
    """What is left of each patch after taking away the nearest normal one."""
    return patches - normal[(patches.detach() @ normal.detach().T).argmax(dim=-1)]


def compare(
    patches: torch.Tensor,
    normal: torch.Tensor,
    defect: torch.Tensor,
    whitener: torch.Tensor,
    penalty: torch.Tensor,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Maps [B, n, MAPS], each patch's residual [B, n, C], and the defect's mean residual [C]."""
    mean, root_width = normal.mean(dim=0), patches.shape[-1] ** 0.5
    left, defect_left = residual(patches, normal), residual(defect, normal)
    signature = defect_left.mean(dim=0)
    twin = (patches.detach() @ patches.detach().mT + penalty).argmax(dim=-1)
    left_within = patches - patches.gather(1, twin[..., None].expand_as(patches))

    white, white_defect = (patches - mean) @ whitener, (defect - mean) @ whitener
    centred = white - white.mean(dim=1, keepdim=True)
    target = white_defect.mean(dim=0)
    separation, direction = _length(target), unit(target)
    adapted = _along(centred, unit(_adapt(centred, direction)))

    novelty = torch.stack(
        [
            _length(left),
            _length(left_within),
            (_length(white) / root_width + 0.05).log(),
            (_length(centred) / root_width + 0.05).log(),
        ],
        dim=-1,
    )
    likeness = torch.stack(
        [
            2 * _along(unit(white), direction),  # The adaptive cosine estimator of target detection.
            2 * _along(unit(centred), direction),
            _along(white, direction) / separation,
            adapted / separation,
            adapted / (adapted.square().mean(dim=1, keepdim=True).clamp(min=1e-12).sqrt() + 1e-3) / 8,
            (patches @ defect.T).amax(dim=-1),
            2 * _along(unit(left), unit(signature)),
            2 * _along(unit(left_within), unit(signature)),
            2 * (unit(white) @ unit(white_defect).T).amax(dim=-1),
        ],
        dim=-1,
    )
    scalars = torch.stack([(separation / root_width + 0.05).log(), _length(defect_left).mean()])
    maps = [
        2 * novelty - 1,
        4 * (novelty - novelty.mean(dim=1, keepdim=True)),
        likeness,
        2 * (likeness - likeness.mean(dim=1, keepdim=True)),
        scalars.expand(patches.shape[0], patches.shape[1], SCALARS),
    ]
    return torch.cat(maps, dim=-1), left, signature


MAPS = 2 * NOVELTY_MAPS + 2 * LIKENESS_MAPS + SCALARS


def _length(vectors: torch.Tensor) -> torch.Tensor:
    return vectors.square().sum(dim=-1).clamp(min=1e-8).sqrt()


def _along(vectors: torch.Tensor, direction: torch.Tensor) -> torch.Tensor:
    return (vectors @ direction[..., None])[..., 0]


def _adapt(centred: torch.Tensor, direction: torch.Tensor) -> torch.Tensor:
    """Solve (I + the tile's covariance) x = direction, which discounts what is common in this tile. [B, C]."""
    remainder = direction.expand(centred.shape[0], -1)
    solution, search = torch.zeros_like(remainder), remainder
    for _ in range(CONJUGATE_STEPS):
        applied = search + (_along(centred, search)[:, None] @ centred)[:, 0] / centred.shape[1]
        error = remainder.square().sum(dim=1, keepdim=True)
        stride = error / (search * applied).sum(dim=1, keepdim=True).clamp(min=1e-8)
        solution, remainder = solution + stride * search, remainder - stride * applied
        search = remainder + remainder.square().sum(dim=1, keepdim=True) / error.clamp(min=1e-8) * search
    return solution
