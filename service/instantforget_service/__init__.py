"""The HTTP service. `app.create_app` builds it and `server.serve` runs it.

Nothing is imported here: the CLI reads tokens and keys from this package without loading torch.
"""
