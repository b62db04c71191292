"""`striate serve`: an HTTP server for exported models. Nothing here imports TensorFlow."""
