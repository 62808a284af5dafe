"""The checker: from a syntax tree to the records of `compiler.program`, or to located errors.

`source` checks a file, `kernels` its signatures, `blocks` their bodies, and `assignments` one statement, for which
`expressions` and `views` resolve what is read. The other modules hold the rules that those apply, but
for `outline`, which is what they note on the way for an editor.
"""
