"""What a worker does for a run."""
