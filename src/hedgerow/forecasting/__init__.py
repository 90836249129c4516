"""Combining forecasts."""
