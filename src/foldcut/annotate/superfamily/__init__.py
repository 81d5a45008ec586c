"""Names a domain: its superfamily, from the most similar domains of a library."""
