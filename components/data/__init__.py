"""Examples, images and records: what a data set is made of."""
