"""`refgraph`: what ONNX lacks for state and devices."""
