"""Objects, each with a box, a class and usually a mask."""
