"""The default bandit: Thompson sampling that notices changes, behind a gate that keeps a guarantee."""
