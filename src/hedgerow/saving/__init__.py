"""The saved format: the archive, declared fields, and migrations."""
