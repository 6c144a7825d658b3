"""What an inspection should look for."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

from ..errors import InputError

MAX_SUPPORTS = 32
MAX_GOOD = 32
DEFAULT_DEFECT = "defect"


@dataclass(frozen=True)
class Request:
    """A request apart from its query. Its pictures are encoded, so that it can be sent and cached."""

    support_images: tuple[bytes, ...] = ()
    support_masks: tuple[bytes, ...] = ()
    support_defects: tuple[str, ...] = ()
    good: tuple[bytes, ...] = ()
    defects: tuple[str, ...] = ()
    threshold: float | None = None
    gate: str | None = None
    both_passes: bool = False
    segmenter: str | None = None
    all_masks: bool = False  # Run the whole cycle, and keep the masks of one-shot findings below the threshold.
    reference: str | None = None  # The `key` of examples that were sent before, in their place.

    def __post_init__(self) -> None:
        count = len(self.support_images)
        if not count == len(self.support_masks) == len(self.support_defects):
            raise InputError("each support needs one mask and one defect name")
        if count > MAX_SUPPORTS or len(self.good) > MAX_GOOD:
            raise InputError(f"a request takes {MAX_SUPPORTS} supports and {MAX_GOOD} good images at most: enroll more")
        if self.reference and (count or self.good):
            raise InputError("send either supports or their key")
        if not all(self.support_defects):
            raise InputError("a defect's name cannot be empty")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise InputError(f"the threshold must be between 0 and 1, not {self.threshold}")

    @property
    def has_examples(self) -> bool:
        return bool(self.support_images or self.good or self.reference)

    @cached_property
    def by_reference(self) -> "Request":
        return replace(self, support_images=(), support_masks=(), support_defects=(), good=(), reference=self.key)

    @cached_property
    def key(self) -> str:
        """A digest of the examples."""
        if self.reference:
            return self.reference
        names = [name.encode() for name in self.support_defects]
        digest = hashlib.sha256(len(names).to_bytes(4))
        for part in (*self.support_images, *self.support_masks, *names, *self.good):
            digest.update(len(part).to_bytes(8))
            digest.update(part)
        return digest.hexdigest()
