"""A user's own experiment: from arrays, or from a TOML description beside its tables."""
