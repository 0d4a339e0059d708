"""Torch datasets over the store. Nothing here imports a simulator."""
