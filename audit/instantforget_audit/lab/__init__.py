"""Test equipment for the defence: backdoored models, and the paper's tables."""
