"""Hungarian matching, denoising, and DINOv's losses on every decoder layer."""

import torch
from scipy.optimize import linear_sum_assignment
from torchvision.ops import box_convert, generalized_box_iou, generalized_box_iou_loss, sigmoid_focal_loss
from transformers.models.mask2former import modeling_mask2former as mask_losses

from .decoder import boxes_of
from .network import Dinov, Layer

FOCAL, MASK, DICE, BOX, GIOU = 4.0, 5.0, 5.0, 5.0, 2.0
JITTER = 0.4


def jittered_boxes(masks: torch.Tensor, queries: int) -> torch.Tensor:
    """About `queries` noisy copies [B, G, T, 4] of the boxes of `masks` [B, T, n, n]."""
    boxes = boxes_of(masks)[:, None].expand(-1, max(1, queries // masks.shape[1]), -1, -1)
    reach = torch.cat([boxes[..., 2:] / 2, boxes[..., 2:]], dim=-1)
    return (boxes + JITTER * reach * (2 * torch.rand_like(boxes) - 1)).clamp(1e-3, 1)


def total_loss(
    network: Dinov,
    layers: list[Layer],
    mask_features: torch.Tensor,
    masks: torch.Tensor,
    classes: torch.Tensor,
    boxed: torch.Tensor,
) -> torch.Tensor:
    """For what `Dinov.forward` returned. `classes` [B, T] is -1 where a slot holds no target, and `boxed`
    [B, T] says which masks are made of boxes.

    Every target's prompt is tried on every other image. Those of other classes are the negatives.
    """
    queries, slots = network.shape.queries, classes.shape[1]
    image, slot = (classes >= 0).nonzero().unbind(1)
    truth, true_boxes = masks[image, slot].flatten(1), boxes_of(masks[image, slot])
    own = image == torch.arange(len(masks), device=masks.device)[:, None]  # [B, prompts]
    wanted = (classes[image, slot, None] == classes[image, slot]) & ~own[image]  # [targets, prompts]
    # A prompt is used on its own image only when no other image shows its class.
    alone = ~wanted.any(dim=1)
    wanted, usable = (wanted | alone.diag()).float(), (~own | alone).float()
    copies = (layers[0].boxes.shape[1] - queries) // slots - 1
    denoising = queries + slot + slots * torch.arange(copies, device=masks.device)[:, None]  # [copies, targets]
    mask_features, loss = mask_features.float(), masks.new_zeros(())
    targets_features = mask_features[image]
    for embeddings, kernels, boxes in layers:
        logits = network.score(embeddings[:, :-slots], embeddings[:, -slots:][image, slot])
        matched = torch.zeros_like(slot)
        with torch.no_grad():
            for index in image.unique():
                mine, drawn = image == index, kernels[index, :queries].float() @ mask_features[index].T
                found = logits[index, :queries], drawn, boxes[index, :queries]
                matched[mine] = match(*found, wanted[mine], truth[mine], true_boxes[mine])
        chosen = torch.cat([matched[None], denoising])  # [1 + copies, targets]
        weight = torch.tensor([1.0, *[1 / copies] * copies], device=masks.device) / len(slot)

        labels = torch.zeros_like(logits)
        labels[image, chosen] = wanted
        focal = sigmoid_focal_loss(logits, labels) * usable[:, None]
        loss = loss + FOCAL * (focal[:, :queries].sum() + (focal[image, denoising].sum() / copies)) / wanted.sum()

        drawn = torch.einsum("ctd,tnd->ctn", kernels[image, chosen].float(), targets_features)
        if boxed.any():
            drawn = torch.where(boxed[image, slot, None], projected(drawn, masks[image, slot]), drawn)
        for share, mask, box in zip(weight, drawn, boxes[image, chosen], strict=True):
            loss = loss + share * (
                MASK * mask_losses.sigmoid_cross_entropy_loss(mask, truth, 1)
                + DICE * mask_losses.dice_loss(mask, truth, 1)
                + BOX * (box - true_boxes).abs().sum()
                + GIOU * generalized_box_iou_loss(_corners(box), _corners(true_boxes), "sum")
            )
    return loss / len(layers)


def projected(logits: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
    """Mask `logits` [..., T, n * n] as `boxes` [T, n, n] can judge them (after BoxInst, Tian et al., 2021).

    A box says only that its defect reaches each of its rows and columns. So inside it, a pixel gets the lower of the
    highest logits in its row and in its column, and a diagonal scratch scores as well as a filled rectangle.
    """
    maps, inside = logits.unflatten(-1, boxes.shape[1:]), boxes > 0
    within = maps.masked_fill(~inside, -torch.inf)
    reached = torch.minimum(within.amax(dim=-1, keepdim=True), within.amax(dim=-2, keepdim=True))
    return torch.where(inside, reached, maps).flatten(-2)


def match(
    logits: torch.Tensor,
    masks: torch.Tensor,
    boxes: torch.Tensor,
    wanted: torch.Tensor,
    truth: torch.Tensor,
    true_boxes: torch.Tensor,
) -> torch.Tensor:
    """The query for each of one image's targets, at the least total cost."""
    gain = sigmoid_focal_loss(logits, torch.ones_like(logits)) - sigmoid_focal_loss(logits, torch.zeros_like(logits))
    cost = (
        FOCAL * gain @ (wanted / wanted.sum(dim=1, keepdim=True)).T
        + MASK * mask_losses.pair_wise_sigmoid_cross_entropy_loss(masks, truth)
        + DICE * mask_losses.pair_wise_dice_loss(masks, truth)
        + BOX * torch.cdist(boxes, true_boxes, p=1)
        - GIOU * generalized_box_iou(_corners(boxes), _corners(true_boxes))
    )
    return torch.as_tensor(linear_sum_assignment(cost.T.cpu())[1], device=logits.device)


def _corners(boxes: torch.Tensor) -> torch.Tensor:
    return box_convert(boxes, "cxcywh", "xyxy")
