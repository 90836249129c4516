"""Bandits that follow the advice of experts."""
