"""Making any model aware of context, by splitting its items or users."""
