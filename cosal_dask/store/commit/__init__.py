"""How a run claims a store and publishes parts in it."""
