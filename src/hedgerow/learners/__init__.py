"""Experts, bandits, convex and combinatorial learners, and their certificates."""
