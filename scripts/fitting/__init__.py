"""The steps of fit_semantic.py."""
