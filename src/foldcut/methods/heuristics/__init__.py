"""Rules that run before and after the pair networks. Their constants are stored in the model cards."""
