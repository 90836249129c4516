"""The state that carries a combination from one run to the next."""
