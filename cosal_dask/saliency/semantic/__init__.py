"""Co-saliency from the features of a frozen vision transformer."""
