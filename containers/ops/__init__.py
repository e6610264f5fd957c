"""Each operation once: its shape rule, its NumPy definition, its gradient, its cost and its kernel calls."""
