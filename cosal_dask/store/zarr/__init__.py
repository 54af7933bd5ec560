"""How arrays and attributes are encoded."""
