"""The parts that all servers share: lifecycle, admission, batching, errors, metrics and TLS."""
