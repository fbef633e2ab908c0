"""What every model has that is declared as a factorization in NumPyro: SVI, NUTS and variants."""
