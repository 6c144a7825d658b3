"""The inspection pipeline. Start at `inspector.py`."""
