"""Runs: single records, tables of them, and the files that hold them."""
