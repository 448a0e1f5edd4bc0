"""Plan a sweep, buy runs, fit scaling laws and choose the model for the big run."""
