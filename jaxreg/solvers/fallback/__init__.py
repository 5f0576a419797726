"""The slow, sure method: one fit at a time, from products with X, however it is held."""
