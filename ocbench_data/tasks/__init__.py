"""The catalogue of tasks, the simulation of a batch of worlds, and the objects and rules that task families share."""
