"""`tkc lsp`."""

import argparse
import signal

from tilekernel.source import installed_version, using_compiler


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stdio", action="store_true", help="accepted because some clients pass it; it is the default")


def run(options: argparse.Namespace) -> int:
    with using_compiler("the language server", ""):
        from tilekernel.lsp.server import serve
    # There is nothing to save, and a `KeyboardInterrupt` would wait for the thread that reads standard input.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    serve(installed_version("tilekernel") or "")
    return 0
