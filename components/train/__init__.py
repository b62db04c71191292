"""The train step: the one training loop, and what feeds it."""
