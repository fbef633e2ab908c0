"""Using a fitted model: scorers, ranking and the model file."""
