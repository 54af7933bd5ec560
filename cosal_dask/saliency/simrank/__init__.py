"""Tan, Wan, Feng and Pun's method: superpixels matched between images, and SimRank."""
