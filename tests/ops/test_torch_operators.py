"""`tilekernel.ops` under autograd and PyTorch's tracers. On a GPU, the tensors are on it too."""

import re
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tilekernel as tk

torch = pytest.importorskip("torch")


@pytest.fixture(scope="module")
def ops(one_device):
    return SimpleNamespace(**{name: partial(getattr(tk.ops, name), device=one_device) for name in tk.ops.__all__})


@pytest.fixture(scope="module")
def place(one_device):
    return "cpu" if one_device.startswith("sim:") else f"cuda:{one_device.partition(':')[2] or 0}"


@pytest.fixture
def random(place):
    generator = torch.Generator().manual_seed(0)

    def make(*shape, dtype=torch.float64, grad=True):
        return torch.randn(shape, dtype=dtype, generator=generator).to(place).requires_grad_(grad)

    return make


def rows(like):
    """Indices, one of them twice."""
    return torch.arange(3, device=like.device) % 2


def each(function, *shapes, like=None):
    """A call of ours, PyTorch's equal of it, and the shapes of their arguments."""
    return SimpleNamespace(ours=function, theirs=like, shapes=shapes)


def einsum(equation, *shapes):
    return each(lambda ops, *xs: ops.einsum(equation, *xs), *shapes, like=partial(torch.einsum, equation))


def matmul(*shapes):
    return each(lambda ops, a, b: ops.matmul(a, b), *shapes, like=torch.matmul)


CASES = {
    "copy": each(lambda ops, x: ops.copy(x.T), (2, 3), like=lambda x: x.T),
    "permute": each(lambda ops, x: ops.permute(x, [-1, 0, 1]), (2, 3, 4), like=lambda x: x.permute(2, 0, 1)),
    "rearrange": each(
        lambda ops, x: ops.rearrange(x, "(a b) ... -> (... b) 1 a", a=2),
        (6, 2),
        like=lambda x: x.unflatten(0, (2, -1)).permute(2, 1, 0).reshape(-1, 1, 2),
    ),
    "rearrange a list": each(
        lambda ops, *xs: ops.rearrange(xs, "n a -> (a n)"), (3,), (3,), like=lambda *xs: torch.stack(xs, 1).flatten()
    ),
    "join": each(lambda ops, *xs: ops.join(xs, -1), (2, 3), (2, 2), like=lambda *xs: torch.cat(xs, 1)),
    "pad": each(
        lambda ops, x: ops.pad(x, [(1, 0), (2, x.shape[0])], 0.5),
        (2, 3),
        like=lambda x: torch.nn.functional.pad(x, (2, x.shape[0], 1, 0), value=0.5),
    ),
    "pad in a mode": each(
        lambda ops, x: ops.pad(x, [(0, 0), (2, 1)], mode="reflect"),
        (2, 3),
        like=lambda x: torch.nn.functional.pad(x, (2, 1), "reflect"),
    ),
    "gather": each(lambda ops, x: ops.gather(x, rows(x), 1), (2, 3), like=lambda x: x[:, rows(x)]),
    "scatter_add": each(
        lambda ops, x, y: ops.scatter_add(x.clone(), rows(x), y[:3]),
        (2, 2),
        (4, 2),
        like=lambda x, y: x.index_add(0, rows(x), y[:3]),
    ),
    "sums and extremes": each(
        lambda ops, x: ops.max(x, 1) * (ops.argmax(x, 1) - ops.argmin(x, 1)) + ops.sum(ops.min(x, [1]), keepdims=True),
        (2, 3),
        like=lambda x: x.amax(1) * (x.argmax(1) - x.argmin(1)) + x.amin(1).sum(),
    ),
    "norms": each(
        lambda ops, x, w, b: ops.softmax(ops.rms_norm(ops.layer_norm(x, w, b)), 0),
        *((2, 3), (3,), (3,)),
        like=lambda x, w, b: torch.rms_norm(torch.layer_norm(x, w.shape, w, b), w.shape, eps=1e-6).softmax(0),
    ),
    "matmul": matmul((2, 1, 2, 3), (2, 3, 2)),
    "grouped_matmul": each(
        lambda ops, a, b: ops.grouped_matmul(a, b, 1 + 2 * torch.arange(b.shape[0], device=b.device)),
        *((5, 3), (2, 3, 2)),
        like=lambda a, b: torch.stack(
            [row @ b[(n + 1) // 2] if n + 1 < 2 * len(b) else 0 * row @ b[0] for n, row in enumerate(a)]
        ),
    ),
    "einsum": einsum("ij,jk,k->i", (2, 3), (3, 2), (2,)),
}
MORE_GRADIENTS = {
    "matrix by vector": matmul((2, 3), (3,)),
    "vector by vector": matmul((3,), (3,)),
    "diagonal": einsum("iji->j", (2, 3, 2)),
    "broadcast": einsum("...ij,j,k->...i", (2, 2, 1), (3,), (2,)),
    "rank 0": each(
        lambda ops, x: ops.einsum(",i", ops.pad(ops.permute(x, ()), 1), ops.gather(x, rows(x))),
        (),
        like=lambda x: x * x * (1 - rows(x)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_one_graph_serves_all_sizes(ops, random, name):
    """It comes first, so that the operators are registered while Dynamo traces, as they are for most users."""
    case = CASES[name]
    torch.compiler.reset()
    model = torch.compile(partial(case.ours, ops), fullgraph=True, dynamic=True, backend="aot_eager")
    for scale, stance in ((2, "default"), (3, "fail_on_recompile")):
        inputs = [random(*(n if n == 1 else n * scale for n in shape)) for shape in case.shapes]
        with torch.compiler.set_stance(stance):
            got = model(*inputs)
        want = case.theirs(*inputs)
        weights = random(*want.shape, grad=False)
        torch.testing.assert_close(got, want)
        torch.testing.assert_close(*(torch.autograd.grad(result, inputs, weights) for result in (got, want)))


def check_gradients(function, inputs):
    """The order of atomic additions may change the last bits."""
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True, nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True, nondet_tol=1e-12)


@pytest.mark.parametrize("name", CASES | MORE_GRADIENTS)
def test_gradients(ops, random, name):
    case = (CASES | MORE_GRADIENTS)[name]
    inputs = [random(*shape) for shape in case.shapes]
    torch.testing.assert_close(case.ours(ops, *inputs), case.theirs(*inputs))
    check_gradients(partial(case.ours, ops), inputs)


def test_gradients_of_complex_and_mixed_types(ops, random):
    def function(z, w, x):
        return ops.einsum("ij,ij,i->j", ops.gather(z, rows(z)[:2]), w.conj(), x) + ops.permute(x, [0], "c128")

    inputs = [random(2, 2, dtype=torch.complex128), random(2, 2, dtype=torch.complex128), random(2)]
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True, nondet_tol=1e-12)


def test_a_gradient_has_its_inputs_type(ops, random):
    a, b = random(2, 3, dtype=torch.bfloat16), random(3, 2, dtype=torch.bfloat16, grad=False)
    ops.matmul(a, b, "f32").sum().backward()
    torch.testing.assert_close(a.grad, b.float().sum(1).expand(2, 3).bfloat16())


def test_a_gradient_flows_through_out(ops, random):
    x, out = random(2, 3), random(4, 2, grad=False)
    part = out[1:]
    assert ops.permute(x, (1, 0), out=part) is part
    (out**2).sum().backward()
    torch.testing.assert_close(x.grad, 2 * x.detach())
    with pytest.raises(tk.LaunchError, match=r"out is torch.float64\[4, 2\], but the result is"):
        ops.copy(x[0, :2], out=out)


def test_writes_that_no_gradient_can_pass_are_plain(ops, random):
    parameter, update = random(2, 2), random(3, 2, grad=False)
    want = parameter.detach().index_add(0, rows(update), update)
    assert ops.scatter_add(parameter, rows(update), update).is_leaf
    torch.testing.assert_close(torch.from_numpy(ops.copy(parameter, out=np.empty((2, 2)))), want.cpu())


def test_other_libraries_arrays_mix_with_tracked_tensors(ops, random):
    x = random(3)
    ops.einsum("i,->", ops.gather(x, np.array([2, 2, 5, -1])), 0.1).backward()
    assert x.grad.tolist() == [0, 0, 0.2]


def test_a_warm_call_still_notices_autograd(ops, random):
    x = random(2, 3)
    plain = x.detach()
    with torch.no_grad():
        assert not any(ops.copy(each).requires_grad for each in (x, plain) * 3)
    assert ops.copy(x).requires_grad
    with torch.autograd.forward_ad.dual_level(), pytest.raises(tk.LaunchError, match="no forward-mode"):
        ops.copy(torch.autograd.forward_ad.make_dual(plain, plain))


def test_a_number_does_not_make_the_result_numpys(ops, random):
    x = random(3, grad=False)
    torch.testing.assert_close(ops.einsum(",i", 2, x), 2 * x)


@pytest.mark.parametrize("transform", ["vmap", "grad"])
def test_function_transforms_are_refused(ops, random, transform):
    with pytest.raises(tk.LaunchError, match="no rules for the transforms"):
        getattr(torch.func, transform)(lambda x: ops.einsum("...->...", x).sum())(random(3))


class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if operator.namespace == "tilekernel":
            self.calls.setdefault(operator, arguments)
        return operator(*arguments, **(keywords or {}))


def test_every_operator_passes_opcheck(ops, random):
    with Recorder() as recorder:
        for case in [*CASES.values(), MORE_GRADIENTS["diagonal"]]:
            case.ours(ops, *(random(*shape) for shape in case.shapes)).sum().backward()
        CASES["scatter_add"].ours(ops, random(2, 2, grad=False), random(3, 2, grad=False))
        ops.attention(*(random(1, 2, 4, dtype=torch.float32) for _ in "qkv"))
    names = {operator._opname for operator in recorder.calls}
    assert names == {*tk.ops.__all__, "scatter_add_", "embed_diagonal", "extend"} - {"scaled_matmul"}
    for operator, arguments in recorder.calls.items():

        def leaf(tensor, tracked=not operator._schema.is_mutable):
            return tensor.detach().clone().requires_grad_(tracked and tensor.is_floating_point())

        torch.library.opcheck(operator, torch.utils._pytree.tree_map_only(torch.Tensor, leaf, arguments))


def test_inductor_follows_types_and_writes(ops, random):
    def model(x, indices, out):
        ops.scatter_add(x, indices, ops.rearrange(x, "(a b) c -> (b a) c", a=x.shape[1]))
        ops.pad(ops.matmul(x, ops.permute(x, range(1, -1, -1))), 1, out=out)
        return ops.copy(x, np.float16), ops.join([x, x], dtype="f32"), ops.einsum("ij->j", x, dtype=torch.float32)

    x = random(4, 2, grad=False)
    eager, compiled = ([x.clone(), torch.arange(4, device=x.device) % 3, x.new_empty(6, 6)] for _ in range(2))
    torch.testing.assert_close(torch.compile(model, fullgraph=True)(*compiled), model(*eager))
    torch.testing.assert_close(compiled, eager)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("tracer", ["make_fx", "jit", "export"])
def test_other_tracers_record_a_call(ops, random, tracer):
    from torch.fx.experimental.proxy_tensor import make_fx

    class Square(torch.nn.Module):
        def forward(self, x):
            return ops.matmul(x, x) + 1

    x, other = random(3, 3, grad=False), random(3, 3, grad=False)
    for _ in range(3):
        Square()(x)
    traced = {
        "make_fx": lambda: make_fx(Square())(x),
        "jit": lambda: torch.jit.trace(Square(), x),
        "export": lambda: torch.export.export(Square(), (x,)).module(),
    }[tracer]()
    torch.testing.assert_close(traced(other), other @ other + 1)


@pytest.mark.filterwarnings("ignore:tilekernel found no supported GPU")
def test_the_manuals_examples_run():
    page = (Path(__file__).parents[2] / "docs" / "ops.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert blocks
    exec("".join(blocks), {})
