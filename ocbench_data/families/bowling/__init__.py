"""The bowling family."""
