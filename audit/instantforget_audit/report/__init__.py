"""The report: a verdict, a page and its JSON."""
