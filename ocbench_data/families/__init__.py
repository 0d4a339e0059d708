"""The benchmark's task families. Each folder holds one family's tasks, scene, demonstrator and appearance."""
