"""Labelled images on disk, in the forms that plants have. Nothing here needs PyTorch."""
