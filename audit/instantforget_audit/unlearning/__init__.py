"""CUPID (Kwon et al., 2026) and its baselines: making a copy of the model forget a class, or a trigger."""
