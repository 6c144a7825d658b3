"""Recognise a picture by its pixels, whatever its file is called."""

import hashlib

import numpy as np


def digest(pixels: np.ndarray) -> str:
    """A short name for decoded pixels, as `images.load` gives them. Checkpoints store these."""
    return hashlib.sha256(pixels.tobytes()).hexdigest()[:16]
