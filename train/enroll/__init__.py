"""Enroll a product: learn its defects, and calibrate on its good parts."""
