"""The tiled layout of a sparse matrix, and the kernels that pass over it."""
