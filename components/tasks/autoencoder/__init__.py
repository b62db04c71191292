"""Reconstructions of unlabelled images, and how unusual each is."""
