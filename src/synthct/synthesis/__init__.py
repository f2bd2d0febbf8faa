"""From a scan to a synthetic CT, and from raw pairs to training data."""
