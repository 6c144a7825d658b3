"""Enroll a product: read its folder, learn its defects, calibrate on its good parts."""
