"""HTTP mechanics that every route shares: request ids, limits, errors, and the formats of bodies."""
