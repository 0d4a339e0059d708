"""A policy and its parts: its architecture, its normalisation, the residual MLP and the visual encoder."""
