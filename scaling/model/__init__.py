"""Laws fitted to runs: forecasts, optima, backtests, and checks that they make sense."""
