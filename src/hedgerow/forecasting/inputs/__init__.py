"""From a user's table to one typed table of entries."""
