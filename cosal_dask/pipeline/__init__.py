"""A run: listing a source, computing what has changed, and publishing it."""
