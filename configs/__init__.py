"""The typed schema, its loader and the packaged recipes."""
