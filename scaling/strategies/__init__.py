"""Strategies: what to buy next, and what to recommend."""
