"""PyTorch tensors on the host, and custom operators. PyTorch is optional."""

import sys

import pytest

import tilekernel as tk

torch = pytest.importorskip("torch")

SOURCE = """
const T = f32
kernel move(src: T[M, N], out dst: T[M, N]) { copy dst = src }
kernel halves(src: f32[N], alpha: f32, out even: f32[ceildiv(N, 2)], out grown: f32[max(N, P)]) {
  copy even = src[::2] * alpha
  copy grown = pad(src, 7)
}
kernel bump(inout x: f32[N], lambda: i32) { copy x = x + lambda }
"""


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2fnuz", "bool", "complex64"])
def test_tensors_go_in_and_come_out(one_device, dtype):
    x = torch.arange(60.0).reshape(6, 10).to(getattr(torch, dtype))[1:, ::2].T
    got = tk.loads(SOURCE, one_device, {"T": x.dtype}).move(x)
    assert type(got) is torch.Tensor and got.dtype == x.dtype
    assert got.to(torch.complex64).tolist() == x.to(torch.complex64).tolist()


def test_a_lazily_conjugated_view_is_refused(one_device):
    move, x = tk.loads(SOURCE, one_device, {"T": "c64"}).move, torch.ones(2, 2, dtype=torch.complex64)
    move(x)
    with pytest.raises(tk.LaunchError, match="src is a lazily conjugated"):
        move(x.conj())


def test_custom_ops_trace_once_for_all_sizes(one_device):
    module = tk.loads(SOURCE, one_device)
    halves, bump = (tk.register_torch_op(module[name], f"tk_test::{name}") for name in ("halves", "bump"))
    checks = ("test_schema", "test_faketensor")
    torch.library.opcheck(halves, (torch.ones(5), 2.0, 9), test_utils=checks)
    torch.library.opcheck(bump, (torch.ones(5), 2), test_utils=checks)

    @torch.compile(fullgraph=True, dynamic=True, backend="aot_eager")
    def model(x):
        y = x * 1
        bump(y, 3)
        even, grown = halves(y, 2.0, 8)
        return even + 1, grown

    for length, stance in ((5, "default"), (11, "fail_on_recompile")):
        x = torch.arange(float(length))
        with torch.compiler.set_stance(stance):
            even, grown = model(x)
        assert even.tolist() == ((x + 3)[::2] * 2 + 1).tolist()
        assert grown.tolist() == (x + 3).tolist() + [7] * (8 - length)


@pytest.mark.filterwarnings("error:Dynamo detected")
def test_plain_calls_under_torch_compile_break_the_graph(one_device, monkeypatch):
    from torch._dynamo.variables.builder import VariableBuilder

    def wrap(builder, value, wrap=VariableBuilder._wrap):
        assert value is not sys.modules, "Dynamo walks it, and fails if another thread imports"
        return wrap(builder, value)

    monkeypatch.setattr(VariableBuilder, "_wrap", wrap)

    @torch.compile(backend="eager")
    def model(x):
        moved = tk.loads(SOURCE, one_device, filename="traced").move(x + 1)
        return tk.ops.permute(moved, (1, 0), device=one_device) * 2

    for x in torch.arange(12.0).reshape(2, 2, 3):
        assert torch.equal(model(x), (x + 1).T * 2)
