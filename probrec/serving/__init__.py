"""Using a fitted model: the kinds of result, ranking and the model file. Importing it loads no JAX."""
