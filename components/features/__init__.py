"""The features step, and the cache of what a transformer's frozen blocks give for each image."""
