"""Chooses the network and its sizes, where the settings leave them open."""
