"""A run's outputs: tables in several formats, and domain files."""
