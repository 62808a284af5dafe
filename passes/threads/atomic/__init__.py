"""The parts of `tile-atomics`, and of lowering an atomic update."""
