"""What the learners share: the leader, names, tuning, noise and certificates."""
