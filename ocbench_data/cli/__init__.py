"""The commands. Each parses its flags into a dataclass and calls the library.

They import the heavy modules inside their functions, so that `--help` and mistyped flags are answered at once.
"""
