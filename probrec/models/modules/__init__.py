"""The Flax NNX modules of the models. Flax is slow to import, so each is loaded on first use."""
