"""Scores, and the certificate."""
