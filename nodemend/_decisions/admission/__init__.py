"""Which runs may start, and who holds a place in the budget."""
