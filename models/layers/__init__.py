"""The layers that every network is made of."""
