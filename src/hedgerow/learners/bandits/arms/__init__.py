"""Bandits that choose among arms."""
