"""What the entry points need to know of clustering at start-up, without importing it."""

NON_CLUSTER_OPTIONS = ("annotate", "names", "details", "server", "tls", "tls_ca", "tls_cert", "tls_key")
"""The options that do not apply. Clustering needs the classifier's residue states, which a server does not return."""
