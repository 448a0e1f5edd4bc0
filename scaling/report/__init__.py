"""Plots and the write-up."""
