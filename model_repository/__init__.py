"""The Triton models as readable files. Export completes a copy of them."""
