"""The optional baselines step."""
