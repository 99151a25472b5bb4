"""Repairs that train a copy of the model on clean images. Each has `repair(study, workshop, images)`."""
