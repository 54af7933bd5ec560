"""Descriptors of the object and its background, and distances between them."""
