"""Drawn images: for pretraining the matcher, for the demo and for the tests."""
