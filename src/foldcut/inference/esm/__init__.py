"""The ESM-2 protein language model in ONNX Runtime, for seqnet and for the estimated features."""
