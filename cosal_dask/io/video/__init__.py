"""Videos as groups of frames."""
