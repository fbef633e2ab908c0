"""Topic models: LDA, pLSA, negLDA and CTMP."""
