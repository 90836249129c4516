"""Named bandits in a database."""
