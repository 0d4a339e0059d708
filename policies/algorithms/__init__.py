"""Learning algorithms. Each owns its networks and its optimiser, and turns a batch into one gradient step."""
