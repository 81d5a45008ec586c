"""Annotates a segmented chain: its domains' measures and superfamilies, and the regions outside them."""
