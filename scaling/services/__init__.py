"""Services: where runs are bought."""
