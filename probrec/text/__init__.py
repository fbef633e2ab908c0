"""From an item's text to numbers: tokens, word counts, word vectors and pretrained encoders."""
