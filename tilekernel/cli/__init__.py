"""The `tkc` command.

Each subcommand is the module of its name here, with `add_arguments(parser)` and `run(options) -> int`. Only the
one that is asked for is imported.
"""

import argparse
import io
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from tilekernel.core.errors import CompileError, Error
from tilekernel.source import missing_compiler, own_version

COMMANDS = {
    "compile": "compile a source to IR, assembly, a code object or a bundle",
    "run": "run kernels and compare them with the reference",
    "bench": "time kernels on a GPU",
    "tune": "search for the fastest schedules on a GPU, and store them",
    "explain": "say what the compiler chose and why",
    "opt": "run passes on a file of MLIR",
    "streamk": "show how Stream-K shares a product among workgroups",
    "transfer": "measure and verify transfers between GPUs and pinned host memory",
    "selftest": "check each kind of statement on a device, and print a report for a bug",
    "lsp": "serve an editor, by the Language Server Protocol",
    "devices": "list the devices that kernels can run on",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        self.exit(1, f"error: {message}\n")


def _dispatch(arguments: Sequence[str]) -> int:
    parser = _Parser(prog="tkc", description="The tilekernel compiler.")
    parser.add_argument("--version", action="version", version=f"tilekernel {own_version()}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparsers.add_parser(name, help=summary)
    name = parser.parse_args(arguments[:1]).command
    try:
        return _run(name, arguments[1:])
    except ModuleNotFoundError as error:
        raise missing_compiler(f"tkc {name}", error) from None


def _run(name: str, arguments: Sequence[str]) -> int:
    command = import_module(f"{__name__}.{name}")
    parser = _Parser(prog=f"tkc {name}", description=f"{COMMANDS[name][0].upper()}{COMMANDS[name][1:]}.")
    command.add_arguments(parser)
    status: int = command.run(parser.parse_intermixed_args(arguments))
    sys.stdout.flush()
    return status


def report(error: Error) -> None:
    print(error if isinstance(error, CompileError) else f"error: {error}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    sys.stdout = sys.stdout or io.StringIO()  # as under `>&-`
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
            return _dispatch(sys.argv[1:] if arguments is None else arguments)
    except Error as error:
        report(error)
    except BrokenPipeError:  # as under `| head`
        pass
    except OSError as error:
        report(Error(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)))
    except MemoryError as error:
        report(Error(f"out of host memory: {error}"))
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{Path(place.filename).name}:{place.lineno}"
        report(Error(f"a fault in tilekernel itself, at {where}: {error!r}; PYTHONDEVMODE=1 shows the traceback"))
    _drop_unwritable_output()
    return 1


def _drop_unwritable_output() -> None:
    """Or Python would complain of it again, when it flushes at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
