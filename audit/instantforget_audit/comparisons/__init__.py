"""One module a comparison. Each has `compare(study)`, which returns its key of the report."""
