"""Neural networks: one stack of layers with its own backpropagation, and the models on it."""
