"""Conversions to and from LeRobot's dataset format. None of them needs LeRobot to be installed."""
