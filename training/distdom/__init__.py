"""Training of DistDom, and of the two heads that estimate its inputs."""
