"""The code of one thread for an atomic update."""
