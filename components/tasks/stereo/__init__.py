"""A disparity for each pixel of a rectified pair."""
