"""Products, reductions and shared values: how each gets a statement of its own, and where its result then lives."""
