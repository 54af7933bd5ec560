"""This machine's threads and caches."""
