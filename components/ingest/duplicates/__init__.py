"""Duplicate detection: candidates from thumbnails, a proof for each pair, and the groups that result."""
