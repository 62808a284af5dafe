"""Whole-tensor reductions: which statements share a launch with them, and how their terms go to threads."""
