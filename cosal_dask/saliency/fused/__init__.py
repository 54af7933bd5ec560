"""Both papers' methods together, with border cues and refined edges."""
