"""The passes that turn whole-tensor statements into grids of tiles, each beside its planner."""
