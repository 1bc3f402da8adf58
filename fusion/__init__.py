"""Aligned layers to networks, probability maps, vectors, scores and reports."""
