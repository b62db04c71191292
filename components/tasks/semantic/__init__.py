"""One label for each pixel."""
