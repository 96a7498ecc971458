"""The layers of neural networks, as composites over simpler operators."""
