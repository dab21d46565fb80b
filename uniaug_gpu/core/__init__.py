"""Plain data: ops, steps, their layout, plans, and the spaces that policies draw from."""
