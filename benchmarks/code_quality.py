"""AMD code, judged by the timing model. It needs no GPU, but Linux.

    python benchmarks/code_quality.py [--layers] [--triton PYTHON] [--target gfx942 ...]

First come the default schedules of large cubes, or with `--layers` of language models' layers and odd shapes. With
`--triton`, compile time and code beside Triton's follow, for the same tile and block.

`PYTHON` is the interpreter of an environment that has Triton 3.9. Each compiler runs in a process of its own, with
empty disk caches. Imports and one warm-up, a transpose of another type, are not timed. CPU time and memory count
all of its processes. Triton is given the easier job: its kernel is right only where the tile's depth divides K.
"""

import argparse
import importlib
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# The tile, then the block and the wave size. The blocks are the usual ones for this tile.
TARGETS = {
    "gfx90a": ((128, 128, 64), 256, 64),
    "gfx942": ((128, 128, 64), 256, 64),
    "gfx950": ((128, 128, 64), 256, 64),
    "gfx1100": ((128, 128, 64), 256, 32),
    "gfx1201": ((128, 128, 64), 256, 32),
    "gfx1250": ((128, 128, 64), 128, 32),
}
PRODUCTS = (("nt", "f16"), ("nn", "bf16"))
NARROW = (("nt", "f8e4m3fn"), ("mx", "f8e4m3fn"), ("mx", "f4e2m1fn"))
LARGE = {
    "gfx942": (*PRODUCTS, ("tn", "bf16"), ("blocks", "f8e4m3fnuz")),
    "gfx950": (*PRODUCTS, ("tn", "bf16"), ("nn", "f8e4m3fn"), ("blocks", "f8e4m3fn"), *NARROW),
    "gfx1100": PRODUCTS,
    "gfx1201": PRODUCTS,
    "gfx1250": (*PRODUCTS, *NARROW),
}
CUBES = "4096x4096x4096 8192x8192x8192 16384x16384x16384"
LAYERS = """
4096x14336x4096 4096x4096x14336 8192x28672x8192 8192x8192x28672 5120x13824x5120 2048x4096x4096 2048x2048x8192
16384x7168x2048 7240x7248x7248 3971x3520x7104 4096x6144x4096 2048x14336x4096 2048x4096x14336 4096x11008x4096
8192x10240x8192 4096x18944x3584 4096x3584x18944 1024x28672x8192 1024x8192x8192 8192x1536x7168 4096x7168x16384
3000x5120x5120 6144x2880x2880 2048x128256x4096 32768x1024x4096
"""
LEAST_BUSY, LEAST_BUSY_SCALED = 0.92, 0.85


def _family(pid="self"):
    """The `/proc` folders of a process and of its living descendants."""
    children = [child for task in Path(f"/proc/{pid}/task").glob("*/children") for child in task.read_text().split()]
    return [Path(f"/proc/{pid}"), *(folder for child in children for folder in _family(child))]


def _cpu_seconds():
    """Each process's own time, and that of its children that have ended."""
    fields = [(folder / "stat").read_text().rpartition(")")[2].split() for folder in _family()]
    return sum(int(ticks) for each in fields for ticks in each[11:15]) / os.sysconf("SC_CLK_TCK")


def _peak_mib():
    return sum(int(re.search(r"VmHWM:\s*(\d+)", (folder / "status").read_text())[1]) for folder in _family()) // 1024


def _describe(assembly, lds_bytes, job):
    """Imports are local in this file, which Triton's interpreter runs too."""
    from tilekernel.compiler.codegen.timing import estimate_main_loop
    from tilekernel.explain.machine_code import registers_of, resident_groups
    from tilekernel.passes.targets.table import TARGETS

    target = TARGETS[job["target"]]
    ((symbol, registers),) = registers_of(assembly, target).items()
    residents = min(resident_groups(target, job["block"], lds_bytes, registers).values())
    loop = estimate_main_loop(assembly, symbol, target.name, residents)
    return {"vgprs": registers.vector, "scratch": registers.spilled_bytes, "lds": lds_bytes, "busy": loop and loop.busy}


def measure(side, jobs):
    """Runs in the compiler's own process."""
    compiler = importlib.import_module(f"{side}_compiles")
    compiler.build({**jobs[0], "type": "bf16", "tile": (16, 16)})
    for job in jobs:
        wall, cpu = time.perf_counter(), _cpu_seconds()
        inspect = compiler.build(job)
        figures = {"wall": time.perf_counter() - wall, "cpu": _cpu_seconds() - cpu, "mib": _peak_mib()}
        yield {"compiler": compiler.VERSION, **figures, "code": inspect()}


def _ask(python, side, jobs):
    with tempfile.TemporaryDirectory() as cache:
        command = [python, __file__, "--measure", side]
        environment = os.environ | {"TRITON_CACHE_DIR": cache, "TILEKERNEL_CACHE": cache}
        done = subprocess.run(command, input=json.dumps(jobs).encode(), stdout=subprocess.PIPE, env=environment)
    if done.returncode:
        sys.exit(f"{side} failed under {python}")
    return json.loads(done.stdout)


def _fastest(python, side, jobs, repeats):
    runs = [_ask(python, side, jobs) for _ in range(repeats)]
    return [
        same[0] | {key: min(run[key] for run in same) for key in ("wall", "cpu")} | _describe(*same[0]["code"], job)
        for job, same in zip(jobs, zip(*runs))
    ]


def _jobs(targets):
    jobs = [{"target": "gfx942", "kernel": "transpose", "type": "f16", "tile": (64, 64), "block": 256, "wave": 64}]
    for target in targets:
        tile, block, wave = TARGETS[target]
        shared = {"target": target, "tile": tile, "block": block, "wave": wave}
        jobs += [{"kernel": kernel, "type": element, **shared} for kernel, element in PRODUCTS]
    return jobs


def _row(job, figures):
    name = f"{job['target']} {job['kernel']} {job['type']}"
    text = "{compiler:<13} {cpu:5.2f} {wall:6.2f} {mib:5} {vgprs:5} {scratch:7} {lds:6}".format(**figures)
    loop = " {busy:6.1%}".format(**figures) if figures["busy"] else ""
    return f"{name:<21} {text}{loop}"


def _default_loops(targets, shapes):
    import tilekernel_compiles

    from tilekernel.compiler.codegen.checker import check_assembly

    print(f"{'':<43} {'tile':<15}  busy VGPRs scratch conflicts findings")
    rows, busy = [], {False: [], True: []}
    for target in targets:
        for (kernel, element), shape in itertools.product(LARGE.get(target, ()), shapes.split()):
            report = tilekernel_compiles.report(kernel, element, target, *map(int, shape.split("x")))
            launch, tile = report.launches[0], re.search(r"tile = (\[.*?\])", " ".join(report.notes))[1]
            slowdown = max(access.slowdown for each in launch.body.lds for access in each.accesses)
            findings = len(check_assembly("\n".join(line.text for line in report.stages["asm"])))
            registers, name = launch.registers, f"{target} {kernel} {element} {shape}"
            print(
                f"{name:<43} {tile:<15} {launch.loop.busy:6.1%} {registers.vector:5} {registers.spilled_bytes:7}",
                f"{slowdown:9.1f} {findings:8}",
            )
            rows.append((registers.spilled_bytes, slowdown, findings))
            if target != "gfx1250" or (kernel, element) not in NARROW:  # LDS limits those, so they have no goal
                busy[kernel in ("mx", "blocks")].append(launch.loop.busy)
    return {
        f"large products are {LEAST_BUSY:.0%} busy": min(busy[False], default=1) >= LEAST_BUSY,
        f"scaled ones are {LEAST_BUSY_SCALED:.0%} busy": min(busy[True], default=1) >= LEAST_BUSY_SCALED,
        "they have no spill, bank conflict or finding of the checker": all(row == (0, 1, 0) for row in rows),
    }


def _beside_triton(python, targets, repeats):
    jobs = _jobs(targets)
    theirs, ours = _fastest(python, "triton", jobs, repeats), _fastest(sys.executable, "tilekernel", jobs, repeats)
    print(f"{'':<35} CPU s wall s   MiB VGPRs scratch    LDS   busy")
    for job, *sides in zip(jobs, ours, theirs):
        print(*(_row(job, figures) for figures in sides), sep="\n")
    products = list(zip(ours, theirs))[1:]
    return {
        "the transpose compiles no slower": ours[0]["cpu"] <= theirs[0]["cpu"],
        "the transpose compiles in under 1 GiB": ours[0]["mib"] < 1024,
        "no product spills": not any(mine["scratch"] for mine, _ in products),
        "no main loop is a point less busy": all(mine["busy"] > peer["busy"] - 0.01 for mine, peer in products),
        "no product compiles slower": all(mine["cpu"] <= peer["cpu"] for mine, peer in products),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--layers", action="store_true", help="25 shapes in the place of the cubes")
    parser.add_argument("--triton", metavar="PYTHON")
    parser.add_argument("--target", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--repeats", type=int, default=3, help="of each compile; the fastest counts")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(list(measure(options.measure, json.load(sys.stdin)))))
        return 0
    goals = _default_loops(options.target, LAYERS if options.layers else CUBES)
    if options.triton:
        goals |= _beside_triton(options.triton, options.target, max(options.repeats, 1))
    for text, met in goals.items():
        print("met   " if met else "MISSED", text)
    return int(not all(goals.values()))


if __name__ == "__main__":
    sys.exit(main())
