"""What can be wrong with a frame itself, and how that is put to the user."""

import re
from dataclasses import dataclass

from ..errors import InputError

ANOTHER_PRODUCT = "another product"
EXPOSURE_FAULTS = ("black", "saturated", "blank")
UNUSABLE = (*EXPOSURE_FAULTS, "too small", "noise")  # No variant of a product looks like these.

ADVICE = dict.fromkeys(EXPOSURE_FAULTS, "check the lamp, the lens and the exposure") | {
    "too small": "send the camera's frame, not a thumbnail",
    "noise": "check the camera, its gain and its cable",
    "torn": "rows are missing, repeated or out of place, so check the camera's link",
    "defocused": "check the focus, the lens and the shutter time",
    "cropped": "it shows only some of their view. If such frames are normal, add one as a good image",
    "empty": "no part is in view",
    ANOTHER_PRODUCT: "the belt is empty, or the wrong part is on it. If such parts are normal, add one as a good image",
}


@dataclass(frozen=True)
class Fault:
    """`name` is a key of `ADVICE`.

    A large defect can look like a fault that is not `certain`. Such a fault only stops a frame that would pass.
    """

    name: str
    certain: bool = True

    def error(self) -> InputError:
        return InputError(f"the frame is {self.name} next to the examples: {ADVICE[self.name]}")


def fault_named_in(message: str) -> str | None:
    """The fault that an error's message reports, if any. Over gRPC, the message is all that is left of an error."""
    found = re.search(r"the frame is ([a-z ]+) next to the ", message)
    return found and found[1]
