"""The switch family."""
