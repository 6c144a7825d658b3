"""Turn checkpoints into a Triton model repository."""
