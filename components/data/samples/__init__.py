"""Built-in data for trying a recipe."""
