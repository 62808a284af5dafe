"""The parts that build one thread's code."""
