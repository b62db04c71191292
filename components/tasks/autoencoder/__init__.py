"""Reconstructions of unlabelled images, and how unusual each is."""

NORMAL = "normal"  # the target of an ordinary image
