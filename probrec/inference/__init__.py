"""Engines that fit a model, and the one loop that drives them."""
