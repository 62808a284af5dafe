"""Our side of `code_quality.py`."""

from tilekernel.compiler import frontend, pipeline
from tilekernel.explain.report import build_report
from tilekernel.source import Source

VERSION = "tilekernel"

_SOURCE = """
const T = f16
const R = T
kernel nt(a: T[M, K], b: T[N, K], out c: R[M, N]) { gemm c[m, n] = dot(a[m, k], b[n, k]) }
kernel nn(a: T[M, K], b: T[K, N], out c: R[M, N]) { gemm c = a @ b }
kernel tn(a: T[K, M], b: T[K, N], out c: R[M, N]) { gemm c[m, n] = dot(a[k, m], b[k, n]) }
kernel mx(a: T[M, K], sa: f8e8m0fnu[M, K // 32], b: T[N, K], sb: f8e8m0fnu[N, K // 32], out c: bf16[M, N]) {
  require K % 32 == 0
  gemm c[m, n] = dot(a[m, k] * sa[m, k // 32], b[n, k] * sb[n, k // 32])
}
kernel blocks(a: T[M, K], sa: f32[M, ceildiv(K, 128)], b: T[N, K], sb: f32[ceildiv(N, 128), ceildiv(K, 128)],
              out c: bf16[M, N]) {
  gemm c[m, n] = dot(a[m, k] * sa[m, k // 128], b[n, k] * sb[n // 128, k // 128])
}
kernel transpose(src: T[M, N], out dst: T[N, M]) { reorder dst[n, m] = src[m, n] }
"""


def build(job):
    """Compiles to a code object. Calling the result gives the assembly and the bytes of LDS."""
    schedule = {"tile": tuple(job["tile"]), "block": job["block"]} if job["kernel"] != "transpose" else {}
    kernel = frontend.check_source(_SOURCE, "quality.tk", {"T": job["type"]}, schedule).kernels[job["kernel"]]
    example = pipeline.typical_example(kernel.interface, job["target"])
    variant = pipeline.compile_variant(kernel, job["target"], example)
    lds_bytes = max(getattr(step, "lds_bytes", 0) for step in variant.steps)
    return lambda: (pipeline.emit_stage(kernel, job["target"], example, "asm"), lds_bytes)


def report(name, element, target, m, n, k):
    """With the default schedule. An 8-bit product gives bf16, and an MX one has whole blocks."""
    source = Source.of(_SOURCE, "quality.tk", {"T": element, **({"R": "bf16"} if "8" in element else {})})
    facts = source.typical_example(name, target, {"M": m, "N": n, "K": k - k % 32 * (name == "mx")})
    return build_report(source, name, target, facts, general=False, with_stages=True)
