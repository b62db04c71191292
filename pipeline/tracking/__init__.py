"""MLflow runs, the model registry, the register step and the webhook."""
