"""The planner of whole-tensor atomics, behind `tile-atomics`."""
