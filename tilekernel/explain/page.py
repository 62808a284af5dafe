"""Reports as one HTML file that needs nothing else.

All that comes from the user travels as JSON, and the script puts it on the page only as text. The page's policy
lets no other script run, and nothing load.
"""

import base64
import hashlib
import json
from collections.abc import Sequence
from importlib import resources
from string import Template
from typing import Any

from tilekernel.explain import text
from tilekernel.explain.advice import advise
from tilekernel.explain.costs import hidden_costs
from tilekernel.explain.report import LaunchReport, Report
from tilekernel.source import Source

_SCRIPTS = ("elements.js", "code.js", "threads.js", "banks.js", "streamk.js", "overview.js", "page.js")


def render_page(source: Source, reports: Sequence[tuple[Report, Sequence[str]]]) -> str:
    """Each report comes with the lines that tell of its tuned schedule."""
    kernels = [_kernel(report, tuned) for report, tuned in reports]
    data = json.dumps(
        {"file": source.filename, "source": source.text.removesuffix("\n").split("\n"), "kernels": kernels},
        default=vars,
        separators=(",", ":"),
    )
    script = "\n".join(map(_asset, _SCRIPTS))
    return Template(_asset("page.html")).substitute(
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=data.replace("<", "\\u003c"),
    )


def _asset(name: str) -> str:
    return (resources.files(__package__) / name).read_text(encoding="utf-8")


def _kernel(report: Report, tuned: Sequence[str]) -> dict[str, Any]:
    return {
        "name": report.interface.name,
        "title": text.title(report),
        "wave": report.target.wave,
        "banks": report.target.lds_banks,
        "warnings": report.warnings,
        "serves": report.serves,
        "notes": [*tuned, *report.notes],
        "costs": hidden_costs(report),
        "advice": advise(report),
        "stages": report.stages,
        "launches": [_launch(report, launch) for launch in report.launches],
    }


def _launch(report: Report, launch: LaunchReport) -> dict[str, Any]:
    body, target = launch.body, report.target
    gauges = {"LDS": launch.lds_bytes / target.lds_bytes, "occupancy": launch.residents / launch.room["wave slots"]}
    gauges |= {"registers": launch.registers.vector / target.register_limit(launch.block)} if launch.registers else {}
    gauges |= {"main loop": launch.loop.busy} if launch.loop else {}
    return {
        "symbol": launch.symbol,
        "source": body.source,
        "figures": text.figures(report, launch),
        "gauges": gauges,
        "instructions": launch.instructions,
        "moves": [{**vars(move), "how": text.how_moved(move)} for move in body.moves],
        "tiles": [{**vars(tile), "how": text.how_banked(tile)} for tile in body.lds],
        "streamK": body.stream_k and {**vars(body.stream_k), "how": text.how_shared(body.stream_k)},
    }
