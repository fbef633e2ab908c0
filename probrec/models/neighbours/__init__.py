"""Models computed from similarities: EASE, kNN, graphs, co-training and popularity."""
