"""SVI for any NumPyro model: the guide, the ELBO, conjugate steps, minibatches and networks."""
