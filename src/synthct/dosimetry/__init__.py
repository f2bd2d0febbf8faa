"""The Monte Carlo dose engine."""
