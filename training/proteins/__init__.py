"""Prepares whole proteins for training: real ones with cleaned labels, and synthetic ones."""
