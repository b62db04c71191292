"""Readers for the layouts that labelled images come in. None imports TensorFlow unless its format needs it."""
