"""Learn templates from good images: how the part may lie, its poses, and how much good parts differ from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import cv2
import numpy as np

from ..imaging.alignment import Freedom, Placement, warp
from .appearance import Appearance
from .in_place import Comparison, Pose, compare
from .template import COLOUR_CHANNELS, Template

WORTH_A_FREEDOM = 0.1  # The gain in correlation for which a part is allowed to tilt.
SAME_POSE = 0.55  # The correlation with a pose's typical picture.
MOST_POSES = 4
PICTURES_A_TRIAL = 12
PICTURES_A_SEED = 4  # A pose is learned from several first pictures, and the best result is kept.
MOST_IN_A_TEMPLATE = 40
FOLDS = 5

# No limit is lower than these: a colour as a share of the contrast and in levels, outlines in pixels, and a share.
LEAST_COLOUR = 0.18
LEAST_LEVELS = 10
LEAST_OTHERS = (18.0, 15.0, 0.05)

T = TypeVar("T")


@dataclass(frozen=True)
class Good:
    """A good image at the templates' scale. Images of one physical `part` are held out together."""

    rgb: np.ndarray
    part: int
    ignored: np.ndarray | None = None


@dataclass(frozen=True)
class LearnedPose:
    """`peaks` [members, channels] are the members' own, each from a template that was made without its part."""

    template: Template
    members: Sequence[int]
    peaks: np.ndarray


def learn_poses(good: Sequence[Good], least_members: int) -> list[LearnedPose]:
    """Images that fit no pose of at least `least_members` are members of none."""
    left, poses = list(range(len(good))), []
    while len(left) >= least_members and len(poses) < MOST_POSES:
        appearance = _typical([good[index].rgb for index in left])
        placements = {index: _likeliest(appearance, good[index].rgb) for index in left}
        members = [index for index in left if placements[index].correlation >= SAME_POSE]
        if len(members) < least_members:
            break
        template, peaks = _fit(appearance, [good[index] for index in members], [placements[i] for i in members])
        poses.append(LearnedPose(template, members, peaks))
        left = [index for index in left if index not in members]
    return poses


def least_limits(template: Template) -> np.ndarray:
    colour = max(LEAST_LEVELS, LEAST_COLOUR * template.appearance.contrast)
    return np.array([*[colour] * COLOUR_CHANNELS, *LEAST_OTHERS])


def margin(parts: int) -> float:
    """How far above the highest peak of so many good parts a limit lies. The fewer they are, the further."""
    return 1.2 + 3 / (parts + 1)


def limits_for(template: Template, peaks: np.ndarray, parts: int) -> np.ndarray:
    """From the `peaks` [images, channels] of good images, and how many parts they are taken to stand for."""
    return np.maximum(least_limits(template), margin(parts) * peaks.max(axis=0))


def drifted(rgb: np.ndarray, number: int) -> np.ndarray:
    """The picture after the drift that must pass: 20% in exposure, a slight blur, 4% of its side, and 3 degrees."""
    height, width = rgb.shape[:2]
    exposure, turn, across, down = (1 if number >> bit & 1 else -1 for bit in range(4))
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), 3 * turn * exposure, 1)
    matrix[:, 2] += 0.04 * np.array([across * width, down * height]) * exposure
    moved = cv2.warpAffine(rgb, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
    return cv2.convertScaleAbs(cv2.GaussianBlur(moved, (0, 0), 0.8), alpha=1 + 0.2 * exposure)


def _likeliest(appearance: Appearance, rgb: np.ndarray) -> Placement:
    return next(appearance.aligner.placements(rgb, fixtured_first=not appearance.freedom.tilts))


def spread_over(items: Sequence[T], most: int) -> list[T]:
    """At most so many of the items, evenly spaced."""
    if len(items) <= most:
        return list(items)
    return [items[index] for index in np.unique(np.linspace(0, len(items) - 1, most).round().astype(int))]


def _typical(pictures: Sequence[np.ndarray]) -> Appearance:
    """The appearance of the commonest pose, with the least freedom that aligns its pictures."""
    trial = spread_over(pictures, PICTURES_A_TRIAL)
    if len(trial) == 1:
        return Appearance.of(trial, Freedom())
    seeds = spread_over(trial, math.ceil(len(trial) / PICTURES_A_SEED))

    def best_under(freedom: Freedom) -> tuple[float, Appearance]:
        found = [_averaged(Appearance.of([seed], freedom), trial) for seed in seeds]
        fits = [float(np.mean([_likeliest(each, rgb).correlation for rgb in trial])) for each in found]
        return max(fits), found[int(np.argmax(fits))]

    fit, appearance = best_under(Freedom())
    if fit < 1 - WORTH_A_FREEDOM:
        free_fit, free = best_under(Freedom(tilts=True, flips=True))
        appearance = free if free_fit > fit + WORTH_A_FREEDOM else appearance
    for _ in range(2 if len(pictures) > len(trial) else 1):
        appearance = _averaged(appearance, spread_over(pictures, MOST_IN_A_TEMPLATE))
    return appearance


def _averaged(appearance: Appearance, pictures: Sequence[np.ndarray]) -> Appearance:
    """The appearance of those pictures that resemble this one, each aligned to it."""
    placements = [_likeliest(appearance, rgb) for rgb in pictures]
    least = min(SAME_POSE - 0.1, max(each.correlation for each in placements))
    warped = [
        warp(rgb, placement.transform, appearance.picture.shape)[0]
        for rgb, placement in zip(pictures, placements, strict=True)
        if placement.correlation >= least
    ]
    return Appearance.of(warped, appearance.freedom)


def _fit(appearance: Appearance, good: Sequence[Good], placements: Sequence[Placement]) -> tuple[Template, np.ndarray]:
    kept = spread_over(range(len(good)), MOST_IN_A_TEMPLATE)
    aligned = {index: appearance.align(good[index].rgb, placements[index], good[index].ignored) for index in kept}
    whole = Template.of(appearance, list(aligned.values()))
    # What most good parts stay under picks each one's placement, as the final limits will in service.
    usual = np.quantile(
        [Comparison.of(Pose(whole, least_limits(whole)), each).peaks for each in aligned.values()], 0.8, axis=0
    )
    provisional = limits_for(whole, usual[None], len(good))
    folds = np.unique([each.part for each in good], return_inverse=True)[1] % FOLDS
    peaks = np.zeros((len(good), len(provisional)))
    for fold in np.unique(folds):
        others = [each for index, each in aligned.items() if folds[index] != fold]
        pose = Pose(Template.of(appearance, others) if others else whole, provisional)
        for index in np.flatnonzero(folds == fold):
            pictures = good[index].rgb, drifted(good[index].rgb, int(index))
            peaks[index] = np.max([compare([pose], rgb, good[index].ignored).peaks for rgb in pictures], axis=0)
    return whole, peaks
