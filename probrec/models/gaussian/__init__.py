"""Factors with Normal priors: WMF, BPR, MF and the bias model."""
