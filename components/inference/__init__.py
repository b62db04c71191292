"""Using an exported model. Nothing here imports TensorFlow."""
