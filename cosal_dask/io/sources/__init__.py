"""The kinds of collection. Each lists, versions and reads its own items."""
