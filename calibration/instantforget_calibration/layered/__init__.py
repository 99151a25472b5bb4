"""Fits the layered method: its taps, its gate, its probe and its referee."""
