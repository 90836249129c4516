"""Learners that play a point of a convex set, a combinatorial action or a linear model."""
