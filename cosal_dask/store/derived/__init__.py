"""What is made from a store's results: neighbours and the dense matrix."""
