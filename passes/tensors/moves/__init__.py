"""The planner of whole-tensor copies and reorders, behind `tile-moves`."""
