"""Looking into a posterior of counts: predictive checks, calibration, the report and the export to ArviZ."""
