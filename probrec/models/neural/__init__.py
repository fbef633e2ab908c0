"""Networks: the text autoencoder, ProfileDNN, NeuMF, ConvMF and skip-gram."""
