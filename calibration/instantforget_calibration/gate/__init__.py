"""Fits the layered gate and the probe: where to tap the model, and what is usual there."""
