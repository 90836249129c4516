"""Textbook algorithms from outside the two papers, for simulations to compare with."""
