"""Asking a store about an image: search, and reranking another engine's results."""
