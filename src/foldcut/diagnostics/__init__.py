"""The model checks behind `foldcut check` and a server's warm-up."""
