"""Learners against environments, over many seeds."""
