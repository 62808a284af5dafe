"""`tkc compile`."""

import argparse
import json
from collections.abc import Mapping
from pathlib import Path

from tilekernel.bundling.build import build_bundle, listed_call
from tilekernel.bundling.request import Request
from tilekernel.bundling.saving import require_bundle_suffix
from tilekernel.cli import layout_facts, shape_options
from tilekernel.cli.launch_description import describe_launch
from tilekernel.cli.options import add_source_arguments, load_source, positive, refuse_overwriting_source
from tilekernel.core.errors import Error
from tilekernel.core.launch_facts import DESCRIBED, UNITS
from tilekernel.core.records import Interface
from tilekernel.core.spelling import counted, one_of
from tilekernel.header import HEADER_SUFFIXES, write_header
from tilekernel.header.fortran import FORTRAN_SUFFIX, fortran_text
from tilekernel.module import BUNDLE_SUFFIX
from tilekernel.outputs import require_folder, write_output
from tilekernel.runtime.bundle import Bundle
from tilekernel.runtime.devices import DEFAULT_TARGET, TARGETS, targets_named
from tilekernel.source import Source

_TEXT_STAGES = ("tensors", "tiles", "threads", "llvm", "asm")
_PTX_TARGET = "sm_90"
_STAGE_OF_SUFFIX = {
    BUNDLE_SUFFIX: "bundle",
    **dict.fromkeys(HEADER_SUFFIXES, "header"),
    FORTRAN_SUFFIX: "fortran",
    **dict.fromkeys((".hsaco", ".co"), "bin"),
    **dict.fromkeys((".s", ".asm", ".ptx"), "asm"),
    ".ll": "llvm",
    ".mlir": "tensors",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser, f"a size, an integer scalar, {layout_facts.HELP}; by default large, dense and aligned")
    parser.add_argument(
        "--target",
        action="append",
        help=f"{one_of(TARGETS)}; by default {DEFAULT_TARGET}. A bundle takes several, with commas, or `all`",
    )
    shape_options.add_arguments(parser)
    parser.add_argument(
        "--emit",
        choices=(*_TEXT_STAGES, "bin", "bundle", "header", "fortran"),
        help="by default asm, or what the suffix of OUT implies",
    )
    parser.add_argument("--general", action="store_true", help="compile the variant that takes any arguments")
    parser.add_argument("-o", dest="output", type=Path, metavar="OUT", help="by default, text goes to standard output")
    group = parser.add_argument_group("for a bundle or a header")
    group.add_argument(
        "--no-family", dest="family", action="store_false", help="only the listed shapes and the general variant"
    )
    group.add_argument("--no-tuned", dest="tuned", action="store_false", help="leave out what `tkc tune` has stored")
    group.add_argument("--jobs", type=positive, metavar="N", help="processes that compile; by default, one to a core")


def run(options: argparse.Namespace) -> int:
    output: Path | None = None if str(options.output) == "-" else options.output
    suffix = output.suffix.lower() if output else ""
    targets = targets_named(options.target or [_PTX_TARGET if suffix == ".ptx" else DEFAULT_TARGET])
    source = load_source(options)
    shapes = shape_options.listed_shapes(source, options)
    request = Request(shapes, targets, shape_options.listed_units(options), options.family, options.tuned)
    refuse_overwriting_source(output, options)
    stage = options.emit or _stage_of(suffix)
    if output:
        require_folder(output)
    if stage not in _TEXT_STAGES and options.output and not output:
        raise Error(f"--emit {stage} writes files, not to standard output")
    if stage == "bundle":
        require_bundle_suffix(path := output or Path(Path(options.file).stem + BUNDLE_SUFFIX))
        write_output(path, (bundle := build_bundle(source, request, options.jobs)).to_bytes())
        print(f"wrote {path}: {_contents(bundle)} for {', '.join(targets)}")
        return 0
    if stage == "header":
        bundle = build_bundle(source, request, options.jobs)
        print(write_header(bundle, output or Path(Path(options.file).stem + HEADER_SUFFIXES[0])))
        return 0
    if stage == "fortran":
        path = output or Path(Path(options.file).stem + FORTRAN_SUFFIX)
        write_output(path, fortran_text([source.interfaces[name] for name in shapes], source.filename, path.name))
        print(f"wrote {path}: the interfaces of {', '.join(shapes)}")
        return 0
    target, examples = _one_call_each(source, request, stage, options.general)
    if stage == "bin":
        if len(examples) > 1:
            raise Error(f"--emit bin takes one kernel: pass --kernel {one_of(examples)}")
        ((name, example),) = examples.items()
        _write_code(source, source.interfaces[name], target, example, output)
        return 0
    separator = "\n" if stage in ("llvm", "asm") else "// -----\n"
    texts = (source.stage(name, target, example, stage) for name, example in examples.items())
    write_output(output, separator.join(text.rstrip("\n") + "\n" for text in texts))
    return 0


def _stage_of(suffix: str) -> str:
    if suffix and suffix not in _STAGE_OF_SUFFIX:
        raise Error(f"the suffix {suffix} does not say what to write: use {one_of(_STAGE_OF_SUFFIX)}, or pass --emit")
    return _STAGE_OF_SUFFIX.get(suffix, "asm")


def _contents(bundle: Bundle) -> str:
    return ", ".join(f"{each.interface.name} ({counted(len(each.variants), 'variant')})" for each in bundle.kernels)


def _one_call_each(
    source: Source, request: Request, stage: str, general: bool
) -> tuple[str, dict[str, dict[str, int] | None]]:
    """The target, and each kernel's example."""
    most_shapes = max(map(len, request.shapes.values()), default=0)
    for what, count in {"target": len(request.targets), "--cus": len(request.units), "shape": most_shapes}.items():
        if count > 1:
            raise Error(f"--emit {stage} takes one {what}; only a bundle holds several")
    (target,) = request.targets
    units = {str(UNITS): count for count in request.units}
    calls = {
        name: listed_call(source, name, target, {**units, **next(iter(shapes), {})})
        for name, shapes in request.shapes.items()
    }
    return target, {name: None if general else call for name, call in calls.items()}


def _write_code(
    source: Source, interface: Interface, target: str, example: Mapping[str, int] | None, path: Path | None
) -> None:
    variant = source.compile(interface.name, target, example and {**example, DESCRIBED: 1})
    path = path or Path(interface.name + (".hsaco" if variant.code.startswith(b"\x7fELF") else ".ptx"))
    description = path.with_name(f"{path.name}.json")
    write_output(path, variant.code)
    write_output(description, json.dumps(describe_launch(interface, variant, example), indent=2) + "\n")
    print(f"wrote {path} and {description}")
