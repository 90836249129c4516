"""Sets to optimise over. They hold no state."""
