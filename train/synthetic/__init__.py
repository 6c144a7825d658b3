"""Drawn products and defects. The default segmenter's head is trained on nothing else."""
