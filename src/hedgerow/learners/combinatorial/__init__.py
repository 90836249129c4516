"""Learners that play a path, a subset, a tree or an assignment."""
