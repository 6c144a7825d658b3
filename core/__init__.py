"""Decoding, decisions and stored formats, shared by training, the embedded runner and Triton."""
