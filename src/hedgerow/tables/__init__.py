"""The only code that reads, converts or writes a table."""
