"""The closed-form updates. Each is written once, for fitting in JAX and for fold-in in NumPy."""
