"""Bytes to upright pictures, and their scaling."""
