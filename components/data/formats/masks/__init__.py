"""Mask images, and the label maps that name their values."""
