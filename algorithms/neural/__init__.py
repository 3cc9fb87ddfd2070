"""Neural networks: a stack of layers with its own backpropagation, and the models built on it."""
