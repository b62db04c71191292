"""The commands that read or change MLflow's registry, and touch no data."""
