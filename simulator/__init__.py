"""Worlds with a known truth, served in-process or over HTTP, and a harness to score strategies."""
