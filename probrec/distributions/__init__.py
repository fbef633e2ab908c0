"""The factorization likelihoods and the dropout handler, for use in any NumPyro model."""
