"""Durable bandits, and their HTTP service."""
