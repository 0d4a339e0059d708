"""What each family's demonstrator does next. A module is named after its family and defines `STRATEGY`."""
