"""The default one-shot segmenter: a frozen backbone and a small head."""
