"""The commands: each parses a typed config and calls the library. Heavy imports wait until `--help` has had its turn."""
