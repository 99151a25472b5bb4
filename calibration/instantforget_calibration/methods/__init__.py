"""One fitter for each `--method`. It says which images to fit on, and returns what it fitted."""
