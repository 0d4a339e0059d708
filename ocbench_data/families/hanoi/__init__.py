"""The hanoi family."""
