"""What ONNX Runtime has for single execution providers."""
