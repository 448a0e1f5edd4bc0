"""How the queue API times and charges a run, shared by its client and its simulator."""

DIVERGENCE = "InvalidJSONError"
"""How the failure of a diverged run begins: the worker could not send a loss of NaN."""


def charge(seconds: float, limit: float) -> float:
    """What a finished run costs, whether or not it failed."""
    return min(max(seconds, 1.0), limit)


def watchdog(limit: float) -> float:
    """The runtime at which a run is ended even between two evaluations."""
    return 1.05 * limit + 10.0
