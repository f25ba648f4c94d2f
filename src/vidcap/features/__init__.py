"""Per-clip features: their extractors, their cache and their stored tables."""
