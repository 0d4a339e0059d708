"""Learning algorithms. Each owns its networks and optimisers."""
