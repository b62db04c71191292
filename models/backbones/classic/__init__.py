"""The networks of 1998 to 2015, for teaching and for comparison."""
