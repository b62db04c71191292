"""Annotation formats with boxes and polygons, and the labelling tools that write them."""
