"""A bandit that predicts each arm's loss from features."""
