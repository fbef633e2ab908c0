"""Poisson factorization of counts: HPF, PFEP and variants."""
