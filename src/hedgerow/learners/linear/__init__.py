"""Online linear and logistic regression."""
