"""Plain calls on PyTorch tensors: those with no memory, autograd's view of a write, tracers and dispatch modes."""

import numpy as np
import pytest

import tilekernel as tk

torch = pytest.importorskip("torch")
from torch._subclasses.fake_tensor import FakeTensorMode  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.testing._internal.two_tensor import TwoTensor  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning")

SOURCE = """
kernel scale(src: f32[M, N], alpha: f32, out dst: f32[M, N]) { copy dst = src * alpha }
kernel bump(inout x: f32[M, N], by: i32, out before: f32[M, N]) {
  copy before = x
  copy x = x + by
}
"""


@pytest.fixture
def x(one_device):
    on_gpu = not one_device.startswith("sim") and torch.cuda.is_available()
    return torch.arange(24.0, device="cuda" if on_gpu else "cpu").reshape(4, 6).clone()


@pytest.fixture(params=["cold", "warm"])
def module(request, one_device, x):
    module = tk.loads(SOURCE, one_device)
    for _ in range(3 * (request.param == "warm")):
        module.scale(x, 2.0, dst=x.clone())
        module.bump(x.clone(), 1)
        assert torch.equal(module.scale(x, 2.0), 2 * x)
    return module


def cut_storage(x, first_row, nbytes):
    whole = torch.cat([x, x])
    view = whole[first_row : first_row + len(x)]
    whole.untyped_storage().resize_(nbytes)
    return view


UNUSABLE = {
    "freed": (lambda x: cut_storage(x, 0, 0), "needs 96 bytes of a storage that was freed or cut to 0"),
    "freed, at an offset": (lambda x: cut_storage(x, 4, 0), "needs 192 bytes"),
    "cut": (lambda x: cut_storage(x, 2, 140), "needs 144 bytes of a storage that was freed or cut to 140"),
    "wrapper": (lambda x: TwoTensor(x, x.clone()), "is a TwoTensor, whose class defines its value"),
    "fake": (lambda x: FakeTensorMode().from_tensor(x), "is a FakeTensor.*register_torch_op"),
    "functional": (torch._to_functional_tensor, "has no memory of its own"),
    "zeros": (lambda x: torch._efficientzerotensor(x.shape, device=x.device), "is a tensor of zeros"),
    "negated": (torch._neg_view, "is a lazily conjugated or negated"),
    "meta": (lambda x: x.to("meta"), "is on the device meta"),
    "coo": (lambda x: x.to_sparse(), "is a sparse"),
    "csr": (lambda x: x.to_sparse_csr(), "is a sparse"),
    "nested": (lambda x: torch.nested.nested_tensor(list(x)), "is a sparse or nested"),
    "jagged": (lambda x: torch.nested.nested_tensor(list(x), layout=torch.jagged), "is a sparse or nested"),
}


def test_a_tensor_whose_memory_is_not_its_value_is_refused(module, x):
    for make, message in UNUSABLE.values():
        with pytest.raises(tk.LaunchError, match=f"src {message}"):
            module.scale(make(x), 2.0)
        with pytest.raises(tk.LaunchError, match=f"dst {message}"):
            module.scale(x, 2.0, dst=make(x))


@pytest.mark.parametrize("name", ["vmap", "grad", "functionalize"])
def test_transforms_refuse_their_own_tensors_and_take_constants(module, x, name):
    transform, given = getattr(torch.func, name), x[None] if name == "vmap" else x
    with pytest.raises(tk.LaunchError, match="src has no memory of its own"):
        transform(lambda a: module.scale(a, 2.0).sum())(given)
    got = transform(lambda a: (a * module.scale(x, 2.0)).sum())(given)
    assert torch.equal(got, transform(lambda a: (a * (x * 2)).sum())(given))


def test_a_tensor_may_be_passed_twice(module, x):
    twice, other = x.clone(), x.clone()
    for _ in range(3):
        module.scale(twice, 2.0, dst=twice)
    module.scale(twice, 2.0, dst=other)
    assert torch.equal(twice, 8 * x) and torch.equal(other, 16 * x)


def test_subclasses_with_ordinary_memory_are_taken(module, x):
    class Tagged(torch.Tensor):
        pass

    for tensor in (x.as_subclass(Tagged), torch.nn.Parameter(x)) * 3:
        assert torch.equal(module.scale(tensor, 2.0), 2 * x)


@pytest.mark.parametrize("write", [lambda m, t: m.bump(t, 1), lambda m, t: m.scale(t * 0, 2.0, dst=t[:])])
def test_autograd_notices_a_write(module, x, write):
    weight, saved = torch.ones_like(x, requires_grad=True), x.clone()
    loss = (weight * saved).sum()
    module.scale(saved, 2.0)
    loss.backward(retain_graph=True)
    write(module, saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    for _ in range(3):
        write(module, middle := weight * 2)
        with pytest.raises(RuntimeError, match="such a write has no gradient"):
            middle.sum().backward()


def test_leaves_and_inference_tensors_can_be_written(module, x):
    weight = torch.nn.Parameter(x.clone())
    module.bump(weight, 1)
    assert weight.is_leaf and weight._version == 1 and torch.equal(weight, x + 1)
    with torch.inference_mode():
        frozen = x.clone()
        for _ in range(3):
            module.bump(frozen, 1)
    assert torch.equal(frozen, x + 3)


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, a):
        return self.function(a)


TRACERS = {
    "make_fx": lambda function, x: make_fx(function)(x),
    "pre-dispatch": lambda function, x: make_fx(function, pre_dispatch=True)(x),
    "symbolic": lambda function, x: make_fx(function, tracing_mode="symbolic")(x),
    "jit": lambda function, x: torch.jit.trace(function, x, check_trace=False),
    "export": lambda function, x: torch.export.export(Model(function), (x,), strict=False).module(),
}


def test_tracers_refuse_a_plain_call(module, x):
    for trace in TRACERS.values():
        with pytest.raises(tk.LaunchError, match=r"scale is called under .*register_torch_op"):
            trace(lambda a: module.scale(a, 2.0), x)


def test_tracers_record_an_operator(one_device, x):
    scale = tk.register_torch_op(tk.loads(SOURCE, one_device).scale, "tk_calls_test::scale")
    for trace in TRACERS.values():
        assert torch.equal(trace(lambda a: scale(a, 2.0) + 1, x)(x + 5), 2 * x + 11)


def test_an_operator_refuses_tangents(one_device, x):
    scale = tk.register_torch_op(tk.loads(SOURCE, one_device).scale, "tk_calls_test::scale_forwards")
    with pytest.raises(tk.LaunchError, match="no forward-mode derivative"):
        torch.func.jvp(lambda a: scale(a, 2.0), (x,), (x,))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(tk.LaunchError, match="no forward-mode derivative"):
        scale(torch.autograd.forward_ad.make_dual(x, x), 2.0)
    assert torch.equal(torch.func.jvp(lambda a: a * scale(x, 2.0), (x,), (x,))[1], 2 * x * x)


@pytest.mark.parametrize("compiled", [False, True])
def test_no_gradient_passes_an_operators_write(one_device, x, compiled):
    triple = tk.loads("kernel k(inout x: f32[M, N]) { copy x = x * 3 }", one_device).k
    triple = tk.register_torch_op(triple, "tk_calls_test::triple")

    def model(weight):
        triple((middle := weight * 2)[1:])
        return middle

    result = torch.compile(model, backend="aot_eager", fullgraph=True, disable=not compiled)(x.requires_grad_())
    assert torch.equal(result[1:], 6 * x[1:])
    with pytest.raises(RuntimeError, match="such a write has no gradient"):
        result.sum().backward()


def test_an_operator_drops_no_write_for_a_meta_tensor(one_device, x):
    add = tk.loads("kernel k(a: f32[M, N], inout b: f32[M, N]) { copy b = b + a }", one_device).k
    with pytest.raises(tk.LaunchError, match="b cannot be written"):
        tk.register_torch_op(add, "tk_calls_test::add")(x.to("meta"), x)


def test_jit_records_a_function_that_holds_a_plain_call(module, x):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(context, a):
            return module.scale(a, 2.0)

    assert torch.equal(torch.jit.trace(lambda a: Double.apply(a) + 1, x)(x + 5), 2 * x + 11)


class Watcher(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen.append((function, args))
        return function(*args, **kwargs or {})


def test_a_dispatch_mode_sees_a_call_as_an_operator(module, x):
    changed, given = x.clone(), x.clone()
    with Watcher() as watcher:
        before = module.bump(changed, np.int32(1))
        assert module.scale(x, 2.0, dst=given) is given
        with pytest.raises(tk.LaunchError, match="dst is no PyTorch tensor"):
            module.scale(x, 2.0, dst=np.zeros((4, 6), np.float32))
    assert torch.equal(before, x) and torch.equal(changed, x + 1) and torch.equal(given, 2 * x)
    (function, arguments), _ = watcher.seen
    assert changed._version and torch.equal(function(*arguments)[0], x + 1) and torch.equal(changed, x + 2)


def test_a_dispatch_mode_changes_no_refusal(module, x):
    for name in ("wrapper", "fake", "negated", "freed"):
        make, message = UNUSABLE[name]
        target = make(x)
        with Watcher(), pytest.raises(tk.LaunchError, match=f"dst {message}"):
            module.scale(x, 2.0, dst=target)


def test_host_tensors_are_taken_as_numpy_arrays_are(module):
    raw = bytearray(b"\0" + np.arange(30, dtype=np.float32).tobytes())
    misaligned = torch.frombuffer(raw, dtype=torch.float32, offset=1).reshape(5, 6)
    want = torch.arange(24.0).reshape(4, 6) * 3
    assert torch.equal(module.scale(misaligned[:4], want[0, 1]), want)
    module.scale(misaligned[:4], 3.0, dst=misaligned[1:])
    assert np.frombuffer(raw, np.float32, offset=1).tolist() == [*range(6), *want.flatten().tolist()]
