"""The scripted demonstrators: plans and their tracking, skills, a strategy per family, and the oracle."""
