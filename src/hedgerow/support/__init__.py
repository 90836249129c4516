"""Plumbing shared by every layer: compilation, checks, files and saving."""
