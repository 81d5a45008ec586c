"""Fits the readout of ESM-2, and caches its output for the models that take it as input."""
