"""The upload page and its JSON endpoint, which run the methods on gRPC services or locally."""
