"""The planner of whole-tensor products, behind `tile-gemms`."""
