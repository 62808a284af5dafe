"""`tkc compile`."""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from tilekernel.cli.inputs import choose_integers
from tilekernel.cli.launch_description import describe_launch
from tilekernel.cli.options import (
    add_source_arguments,
    chosen_kernels,
    given_integers,
    load_source,
    refuse_overwriting_source,
    require_integers,
    require_target,
)
from tilekernel.core.errors import Error, LaunchError
from tilekernel.core.records import Interface
from tilekernel.core.spelling import one_of
from tilekernel.header import HEADER_SUFFIXES, write_header
from tilekernel.module import BUNDLE_SUFFIX
from tilekernel.outputs import write_output
from tilekernel.runtime.devices import DEFAULT_TARGET, TARGETS
from tilekernel.source import Source

_TEXT_STAGES = ("tensors", "tiles", "threads", "llvm", "asm")
_PTX_TARGET = "sm_90"
_STAGE_OF_SUFFIX = {BUNDLE_SUFFIX: "bundle", ".hsaco": "bin", ".co": "bin", ".ll": "llvm", ".mlir": "tensors"}
_STAGE_OF_SUFFIX |= dict.fromkeys(HEADER_SUFFIXES, "header")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser, "a size or integer scalar of the calls to compile for; by default they are large")
    parser.add_argument(
        "--target",
        action="append",
        help=f"{one_of(TARGETS)}; by default {DEFAULT_TARGET}. A bundle takes several, with commas, or `all`",
    )
    parser.add_argument(
        "--emit",
        choices=(*_TEXT_STAGES, "bin", "bundle", "header"),
        help="by default asm, or what the suffix of OUT implies",
    )
    parser.add_argument("--general", action="store_true", help="compile the variant that takes any arguments")
    parser.add_argument("-o", dest="output", type=Path, metavar="OUT", help="by default, text goes to standard output")


def run(options: argparse.Namespace) -> int:
    output: Path | None = None if str(options.output) == "-" else options.output
    stage = options.emit or _STAGE_OF_SUFFIX.get(output.suffix if output else "", "asm")
    targets = _targets(options.target or [_PTX_TARGET if output and output.suffix == ".ptx" else DEFAULT_TARGET])
    source = load_source(options)
    interfaces = chosen_kernels(source, options)
    require_integers(interfaces, options)
    refuse_overwriting_source(output, options)
    if stage not in _TEXT_STAGES and options.output and not output:
        raise Error(f"--emit {stage} writes files, not to standard output")
    given = {interface.name: _example_sizes(source, interface, targets[0], options) for interface in interfaces}
    if stage == "bundle":
        _write_bundle(source, given, targets, output or Path(Path(options.file).stem + BUNDLE_SUFFIX))
        return 0
    if stage == "header":
        print(write_header(source.bundle(given, targets), output or Path(Path(options.file).stem + ".h")))
        return 0
    if len(targets) > 1:
        raise Error(f"--emit {stage} takes one target; only a bundle holds several")
    (target,) = targets
    examples = {name: None if options.general else source.typical_example(name, target, given[name]) for name in given}
    if stage == "bin":
        if len(interfaces) > 1:
            raise Error(f"--emit bin takes one kernel: pass --kernel {one_of(given)}")
        _write_code(source, interfaces[0], target, examples[interfaces[0].name], output)
        return 0
    separator = "\n" if stage in ("llvm", "asm") else "// -----\n"
    text = separator.join(source.stage(name, target, examples[name], stage).rstrip("\n") + "\n" for name in given)
    write_output(output, text)
    return 0


def _example_sizes(source: Source, interface: Interface, target: str, options: argparse.Namespace) -> dict[str, int]:
    """Those given, and others where the usual large ones would break a `require`."""
    given = given_integers(interface, options.values)
    usual = source.typical_example(interface.name, target, given)
    try:
        chosen, _ = choose_integers(interface, given, {}, usual)
    except LaunchError:
        if given:
            raise
        return {}
    return {name: value for name, value in chosen.items() if name in given or value != usual[name]}


def _targets(lists: Sequence[str]) -> list[str]:
    names = [name.strip() for text in lists for name in text.split(",")]
    for name in names:
        require_target(name, "all")
    return list(TARGETS if "all" in names else dict.fromkeys(names))


def _write_bundle(source: Source, given: Mapping[str, Mapping[str, int]], targets: Sequence[str], path: Path) -> None:
    if path.suffix.lower() != BUNDLE_SUFFIX:
        raise Error(f"a bundle's name must end in {BUNDLE_SUFFIX}, which is how it is told from a source")
    write_output(path, source.bundle(given, targets).to_bytes())
    print(f"wrote {path}: {', '.join(given)} for {', '.join(targets)}")


def _write_code(
    source: Source, interface: Interface, target: str, example: Mapping[str, int] | None, path: Path | None
) -> None:
    variant = source.compile(interface.name, target, example)
    path = path or Path(interface.name + (".hsaco" if variant.code.startswith(b"\x7fELF") else ".ptx"))
    description = path.with_name(f"{path.name}.json")
    write_output(path, variant.code)
    write_output(description, json.dumps(describe_launch(interface, variant, example), indent=2) + "\n")
    print(f"wrote {path} and {description}")
