"""Smoothed minima: the regularizers and perturbations. They hold no state."""
