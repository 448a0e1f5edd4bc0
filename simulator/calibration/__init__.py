"""Fit a world to recorded runs."""
