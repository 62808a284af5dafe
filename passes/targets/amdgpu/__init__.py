"""What differs on AMD chips."""
