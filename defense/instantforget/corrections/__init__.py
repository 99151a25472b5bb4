"""Corrections say what to answer for a suspicious input. Each maps `Readings` to other logits."""
