"""Resuming an interrupted run from its previous output."""
