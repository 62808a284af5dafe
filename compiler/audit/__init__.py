"""Finds the faults of a kernel that its machine code no longer shows, by following the reference through one call.

LLVM folds away a register that nothing wrote, tiles take over each other's LDS, and with `groups` one workgroup runs
several points of a grid. So the simulator cannot see these, and the checked program can.
"""
