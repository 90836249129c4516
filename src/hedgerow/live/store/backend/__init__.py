"""The only code of the store that holds SQL. `records` has the statements, which both databases run as they are."""
