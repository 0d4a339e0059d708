"""Conversions between our datasets and other projects' formats."""
