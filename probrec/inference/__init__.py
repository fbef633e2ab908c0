"""The loop that drives every engine, and the engines that fit any NumPyro model. It imports no model."""
