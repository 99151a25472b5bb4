"""The referees: trusted models that are taught the served model's classes from the clean images."""
