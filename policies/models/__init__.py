"""A policy and its parts: normalisation, networks and encoders."""
