"""Divergences, and audits of how stable a learner is."""
