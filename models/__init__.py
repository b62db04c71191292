"""Keras networks. Nothing here reads files or knows of configs or MLflow."""
