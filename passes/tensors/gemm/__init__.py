"""The parts of `tile-gemms`, `form-mmas` and `lower-mmas`."""
