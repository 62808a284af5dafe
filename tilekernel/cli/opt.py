"""`tkc opt`."""

import argparse
import re
import sys
from pathlib import Path

from tilekernel.module import read_text
from tilekernel.outputs import write_output
from tilekernel.source import using_compiler

# Separates the modules of one file, as in MLIR's own tools.
_SEPARATOR = "// -----"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="what `tkc compile --emit tensors` prints; - is standard input")
    parser.add_argument("--passes", default="", metavar="A,B", help="by default none, which only verifies")
    parser.add_argument("-o", dest="output", type=Path, metavar="OUT")


def run(options: argparse.Namespace) -> int:
    filename, text = ("<stdin>", sys.stdin.read()) if options.file == "-" else (options.file, read_text(options.file))
    names = [name.strip() for name in options.passes.split(",") if name.strip()]
    results, lines_before = [], 0
    with using_compiler(filename, text):
        from tilekernel.compiler.pipeline import run_passes

        for part in re.split(f"^{_SEPARATOR}$", text, flags=re.MULTILINE):
            results.append(run_passes("\n" * lines_before + part, filename, names).rstrip("\n") + "\n")
            lines_before += part.count("\n")
    write_output(options.output, f"{_SEPARATOR}\n".join(results))
    return 0
