"""Checkpoints and repositories on disk, and the migrations of their released formats."""
