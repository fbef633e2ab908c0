"""Poisson factorization of counts: HPF and PFEP."""
