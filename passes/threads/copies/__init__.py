"""What the copy engines of all chips share."""
