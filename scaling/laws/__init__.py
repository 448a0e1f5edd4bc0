"""Scaling laws, and the one solver that fits them."""
