"""Evaluation of predicted domains against reference domains."""
