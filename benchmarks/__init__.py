"""Accuracy and speed beside the peers. Run each from the repository's root: `python -m benchmarks.NAME`."""
