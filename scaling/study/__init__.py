"""Studies: the ledger, and the one loop that spends."""
