"""Makes bundles: which calls get a variant, how the variants are ranked, and what to say of a call that none suits.

Nothing is imported here, since `fallback` must work where the compiler is not installed.
"""
