"""Networks, training, calibration and evaluation. Everything here may use PyTorch."""
