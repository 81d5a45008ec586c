"""Builds training sets and reference domains from structures and labels."""
