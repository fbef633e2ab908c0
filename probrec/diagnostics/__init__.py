"""Looking into a posterior: uncertainty of rates, predictive checks, and the export to ArviZ."""
