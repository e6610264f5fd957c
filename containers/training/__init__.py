"""Training with the weights resident on an engine's workers."""
