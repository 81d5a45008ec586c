"""Groups AlphaFold DB's overlapping fragments of a long protein, and merges their results."""
