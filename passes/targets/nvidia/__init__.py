"""What differs on NVIDIA chips."""
