"""One HTML page that shows a store's results."""
