"""Putting forecasts and outcomes in order, and playing them."""
