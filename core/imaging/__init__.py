"""Pixels, before any network sees them: images, masks, tiles and frame checks."""
