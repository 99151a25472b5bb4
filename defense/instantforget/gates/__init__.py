"""Gates answer one question: how unlike a clean input is this? Each maps `Readings` to a score per row."""
