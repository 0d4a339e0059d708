"""The chamber family."""
