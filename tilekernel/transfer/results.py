"""What a measurement gives, and its forms: a table, CSV, JSON and a plot."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from tilekernel.core.errors import Error
from tilekernel.outputs import write_output

VERSION = 1
TOTAL = "all"
SETTINGS = ("block", "groups", "lds_bytes", "cache", "order")
_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")


@dataclass(frozen=True)
class Result:
    """The fields are the columns of the CSV and the keys of the JSON. `None` is what does not apply."""

    transfer: str
    executor: str
    bytes: int
    seconds: float | None
    gb_per_s: float | None
    verified: bool
    block: int | None = None
    groups: int | None = None
    lds_bytes: int | None = None
    cache: str | None = None
    order: str | None = None
    note: str = ""

    @staticmethod
    def of(
        transfer: str,
        executor: str,
        nbytes: int,
        seconds: float | None,
        fault: str | None,
        note: str,
        settings: Mapping[str, Any],
    ) -> "Result":
        """A transfer that went wrong has no speed."""
        seconds = None if fault else seconds
        speed = nbytes / seconds / 1e9 if seconds else None
        return Result(transfer, executor, nbytes, seconds, speed, not fault, note=fault or note, **settings)

    @staticmethod
    def total(results: Sequence["Result"]) -> "Result":
        """All the bytes, in the time of the slowest."""
        executors = "+".join(dict.fromkeys(result.executor for result in results))
        seconds = max(result.seconds or 0 for result in results) or None
        fault = None if all(result.verified for result in results) else "a transfer is wrong"
        values = {name: {getattr(result, name) for result in results} for name in SETTINGS}
        shared = {name: each.pop() for name, each in values.items() if len(each) == 1}
        return Result.of(TOTAL, executors, sum(result.bytes for result in results), seconds, fault, "", shared)


def size_text(nbytes: int) -> str:
    power = max(n for n in range(len(_UNITS)) if nbytes % 1024**n == 0)
    return f"{nbytes // 1024**power} {_UNITS[power]}"


def as_table(results: Sequence[Result], devices: Mapping[str, str]) -> str:
    """Each distinct note is printed once, under the table."""
    notes = list(dict.fromkeys(result.note for result in results if result.note))
    rows = [["transfer", "executor", "size", "block", "groups", "LDS", "cache", "order", "time", "GB/s", "check"]]
    for result in results:
        row = [result.transfer, result.executor, size_text(result.bytes)]
        row += [str(getattr(result, name) or "-") for name in SETTINGS]
        row += [f"{result.seconds * 1e6:.1f} us", f"{result.gb_per_s:.1f}"] if result.seconds else ["-", "-"]
        mark = f" [{notes.index(result.note) + 1}]" if result.note else ""
        rows.append([*row, ("ok" if result.verified else "WRONG") + mark])
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = [f"{name}: {description}" for name, description in devices.items()]
    lines += ["  ".join(f"{cell:{way}{width}}" for cell, way, width in zip(row, "<<>>>><<>><", widths)) for row in rows]
    lines += [f"[{number}] {note}" for number, note in enumerate(notes, 1)]
    return "".join(f"{line.rstrip()}\n" for line in lines)


def as_csv(results: Sequence[Result], devices: Mapping[str, str]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, ["version", *(field.name for field in fields(Result))], lineterminator="\n")
    writer.writeheader()
    writer.writerows({"version": VERSION, **asdict(result)} for result in results)
    return text.getvalue()


def as_json(results: Sequence[Result], devices: Mapping[str, str]) -> str:
    return json.dumps({"version": VERSION, "devices": devices, "results": list(map(asdict, results))}, indent=1) + "\n"


FORMATS = {"table": as_table, "csv": as_csv, "json": as_json}


class Plot:
    """Speed against size, or bars if there is one size. Made before measuring, so that it fails early."""

    def __init__(self, path: Path) -> None:
        try:
            from matplotlib.figure import Figure
        except ImportError:
            raise Error(
                "a plot needs matplotlib, of the extra tilekernel[plot]: pip install 'matplotlib>=3.8'"
            ) from None
        self.path, self.format = path, path.suffix.lower()[1:]
        self.figure = Figure(figsize=(8, 4.5), layout="constrained")
        if self.format not in ("png", "svg", "pdf"):
            raise Error(f"a plot is a .png, .svg or .pdf file, not {path}")

    def save(self, runs: Mapping[str, Sequence[Result]], title: str) -> None:
        """`runs` has one result for each size, under each label."""
        axes = self.figure.subplots()
        if all(len(run) == 1 for run in runs.values()):
            bars = axes.barh(list(runs), [run[0].gb_per_s or 0 for run in runs.values()])
            axes.bar_label(bars, fmt="%.0f", padding=3)
            axes.invert_yaxis()
            axes.set(xlabel="GB/s", xmargin=0.1)
        else:
            for label, run in runs.items():
                axes.plot(
                    [each.bytes for each in run], [each.gb_per_s or float("nan") for each in run], "o-", label=label
                )
            axes.set_xscale("log", base=2)
            axes.xaxis.set_major_formatter(lambda nbytes, _: size_text(max(int(nbytes), 1)))
            axes.set(xlabel="bytes moved", ylabel="GB/s", ylim=(0, None))
            axes.grid(alpha=0.3)
            axes.legend()
        axes.set_title(title)
        self.figure.savefig(image := io.BytesIO(), format=self.format, dpi=120)
        write_output(self.path, image.getvalue())
