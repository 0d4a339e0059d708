"""The paper's experiments, each as a grid of training runs."""
