"""The ways to combine forecasts."""
