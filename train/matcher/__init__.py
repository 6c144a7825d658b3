"""The general one-shot segmenter: a frozen backbone, and a small head that is trained on drawn images."""
