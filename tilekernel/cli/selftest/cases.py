"""What `tkc selftest` runs: each kind of statement, on whole and on ragged tiles, with each copy engine."""

from dataclasses import dataclass, replace

from tilekernel.passes.targets.table import target_named


@dataclass(frozen=True)
class Case:
    """One call of a kernel in `kernels.tk`. Sizes, defines and schedule are written as `M=64 N=128`."""

    name: str
    kernel: str
    gpu_sizes: str  # enough workgroups to fill a large chip, as races show only then
    simulator_sizes: str
    defines: str = ""
    schedule: str = ""
    each_engine: bool = False
    timed: bool = False
    via: str = ""

    @property
    def label(self) -> str:
        return f"{self.name} via {self.via}" if self.via else self.name


def settings(text: str) -> list[tuple[str, str]]:
    return [(name, value) for name, _, value in (word.partition("=") for word in text.split())]


_WHOLE = "M=2048 N=2048", "M=64 N=256"
_RAGGED = "M=2001 N=1960", "M=37 N=136"  # the rows stay aligned, so that the engines take them
_ODD = "M=2001 N=1999", "M=37 N=131"
_ROWS = "M=4000 N=512 V=5000", "M=40 N=128 V=50"
_COLLIDING = "M=8192 N=256 V=1024", "M=48 N=64 V=8"
_PRODUCT = "M=2048 N=2048 K=1024", "M=128 N=128 K=256"
_RAGGED_PRODUCT = "M=1999 N=1000 K=1000", "M=70 N=72 K=136"
_DEEP = "M=500 N=1000 K=8192", "M=70 N=64 K=512"

_CASES = (
    Case("copy", "move", *_RAGGED, each_engine=True),
    Case("copy odd bytes", "move", *_ODD, "T=u8"),
    Case("copy streaming", "move", *_WHOLE, schedule="cache=stream"),
    Case("copy past the cache", "move", *_WHOLE, schedule="cache=bypass"),
    Case("copy to bf16", "scale", *_ODD, "T=bf16"),
    Case("copy to fp8", "scale", *_WHOLE, "T=f8e4m3fn"),
    Case("copy to fp4", "scale", *_WHOLE, "T=f4e2m1fn"),
    Case("copy with functions", "activate", *_WHOLE),
    Case("copy join", "concat", "M=2001 N=1024 Q=520", "M=37 N=128 Q=72", each_engine=True),
    Case("reorder pad", "border", *_RAGGED, each_engine=True),
    Case("reorder transpose", "transpose", *_RAGGED, each_engine=True),
    Case("reorder odd bytes", "transpose", *_ODD, "T=u8"),
    Case("reorder in place", "transpose_in_place", "N=2000", "N=70"),
    Case("reorder gather", "gather", *_ROWS, each_engine=True),
    Case("reorder scatter", "scatter", *_ROWS),
    Case("gemm f16", "linear", *_PRODUCT, each_engine=True),
    Case("gemm bf16 ragged", "matmul", *_RAGGED_PRODUCT, "T=bf16", each_engine=True),
    Case("gemm f32", "linear", *_RAGGED_PRODUCT, "T=f32"),
    Case("gemm f64", "linear", *_RAGGED_PRODUCT, "T=f64 R=f64"),
    Case("gemm i8", "linear", *_PRODUCT, "T=i8 R=i32"),
    Case("gemm fp8", "linear", *_PRODUCT, "T=f8e4m3fn"),
    Case("gemm fp8 fnuz", "linear", *_PRODUCT, "T=f8e4m3fnuz"),
    Case("gemm few rows", "linear", "M=16 N=4096 K=4096", "M=4 N=64 K=512"),
    Case("gemm split-K", "accumulate", *_DEEP, schedule="split=4"),
    Case("gemm Stream-K", "matmul", *_DEEP, schedule="split=streamk", each_engine=True),
    Case("gemm Stream-K atomic", "accumulate", *_DEEP, schedule="split=streamk reduce=atomic"),
    Case("gemm dequantize", "dequantize", *_RAGGED_PRODUCT),
    Case("gemm gathered rows", "experts", "M=1000 N=1024 K=1024 V=700", "M=40 N=64 K=128 V=30", each_engine=True),
    Case("gemm MXFP4", "block_scaled", *_PRODUCT, "T=f4e2m1fn"),
    Case("compute softmax and argmax", "softmax", "M=2001 N=1960", "M=9 N=1960"),
    Case("atomic in LDS", "histogram", "N=4000000 B=256", "N=3000 B=37", schedule="space=lds"),
    Case("atomic i32", "histogram", "N=4000000 B=100000", "N=3000 B=500", schedule="space=global"),
    *(Case(f"atomic {kind}", "scatter_add", *_COLLIDING, f"T={kind}") for kind in ("f16", "bf16", "f32", "f64", "i64")),
    Case("atomic min and max", "extremes", *_ODD),
    Case("grid transpose", "tile_transpose", *_RAGGED, each_engine=True),
    Case("grid pipeline", "tile_matmul", "M=1500 N=1400 K=520", "M=70 N=72 K=328", each_engine=True),
    Case("grid attention", "attention", "S=20000 L=500", "S=40 L=100"),
    Case("timed copy", "move", "M=8192 N=4096", _WHOLE[1], timed=True),
    Case("timed transpose", "transpose", "M=8192 N=4096", _WHOLE[1], timed=True),
    Case("timed gemm", "linear", "M=4096 N=4096 K=4096", _PRODUCT[1], "T=bf16 R=bf16", timed=True),
    Case("timed scatter-add", "scatter_add", "M=32768 N=512 V=4096", _COLLIDING[1], "T=f32", timed=True),
)


def cases_for(target: str) -> list[Case]:
    """Each with its default schedule, and then with each engine if it copies through LDS and there is a choice."""
    engines = target_named(target).engines
    return [
        replace(case, via=via)
        for case in _CASES
        for via in ("", *(engines if case.each_engine and len(engines) > 1 else ()))
    ]
