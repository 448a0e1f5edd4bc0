"""Score strategies against the truth."""
