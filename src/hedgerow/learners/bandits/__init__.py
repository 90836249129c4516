"""Learners that see only the loss of the arm that they played."""
