"""The catalogue of tasks and, per family, the scene, the start state, the rules and the observation."""
