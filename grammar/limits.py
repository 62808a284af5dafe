"""Limits on a source. They lie above real needs, and keep any input from taking long or overflowing the stack."""

SOURCE_CHARACTERS = 1 << 20
STATEMENT_TOKENS = 10_000
NESTING = 64  # of blocks, brackets and operators of differing precedence, together
OPERATION_DEPTH = 256  # operations that feed one another, as in `a + b + c + ...`
EXPANDED_OPERATIONS = 1 << 14  # in the bodies of the functions that one statement calls
INPUTS = 512  # parameters of a kernel, and pieces of a `join`
RANK = 12
INDEX_VARIABLES = 24  # of one statement
TILE_ELEMENTS = 1 << 20
INTEGERS = range(-(1 << 63), 1 << 64)

# An integer formula, once multiplied out.
FORMULA_TERMS = 1024
FORMULA_DEGREE = 16
FORMULA_OPERATORS = 64  # `//`, `%`, `min` and the like in one factor
FORMULA_CHARACTERS = 1 << 15

DIAGNOSTICS = 20
EDITOR_DIAGNOSTICS = 200
