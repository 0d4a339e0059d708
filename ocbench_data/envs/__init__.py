"""Environments: a batched one on torch tensors, and Gymnasium's on top of it."""
