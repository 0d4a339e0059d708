"""The commands: each parses a typed config and calls the library. Heavy imports come after `--help`."""
