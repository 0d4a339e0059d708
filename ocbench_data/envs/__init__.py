"""The environments: `BatchedEnv`, on torch tensors, and the Gymnasium environments that are built on it."""
