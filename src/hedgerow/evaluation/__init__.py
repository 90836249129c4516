"""Off-policy estimates, and the readers of logs."""
