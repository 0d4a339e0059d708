"""Running a model in an environment, and scoring it."""
