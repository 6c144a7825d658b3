"""The local Triton."""
