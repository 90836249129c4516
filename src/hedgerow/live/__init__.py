"""Durable bandits, their HTTP service, and off-policy evaluation of their logs."""
