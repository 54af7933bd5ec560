"""Decoded groups in; maps, masks and descriptors out. `run`, `detect` and search share it."""
