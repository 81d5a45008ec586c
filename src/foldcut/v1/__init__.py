"""The gRPC API, generated from protos/ by scripts/generate-protos."""
