"""The evaluate step, and the statistics that compare two models."""
