"""What a check of PyTorch code adds: its backends, the exporter, and the user's own operators."""
