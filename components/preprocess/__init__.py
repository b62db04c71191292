"""The preprocess step, and what its Beam workers run."""
