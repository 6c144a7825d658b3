"""FP16 and INT8, and the check that accepts them."""
