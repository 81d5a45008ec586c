"""Input discovery, and the readers that turn inputs into chains."""
