"""From uploaded bytes to predictions, whatever protocol brought them."""
