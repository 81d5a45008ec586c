"""Training of structnet and seqnet, which differ only in their inputs."""
