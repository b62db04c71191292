"""What runs the steps: the runner, each step's cache key, and the workers' coordinator."""
