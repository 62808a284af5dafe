"""The matrix units, as one thread uses them."""
