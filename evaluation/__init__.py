"""Measure and calibrate a model through the interface that serves it. Nothing here needs PyTorch."""
