"""A grid of backdoored models: planned from a config file, then trained and measured cell by cell."""
