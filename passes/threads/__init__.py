"""The passes that turn tile ops into the code of one thread."""
