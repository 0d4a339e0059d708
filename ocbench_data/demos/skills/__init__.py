"""Motions that strategies share. A skill turns a subtask into waypoints."""
