"""The gRPC client backend, and the messages and status codes that it shares with the servers."""
