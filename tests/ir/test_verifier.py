"""The verifier: each kind of broken IR is refused at its own line, and a pass that breaks IR is named."""

import pytest
from statements.kit import I64, assign, at, kernel, position_of

import tilekernel as tk
from tilekernel.compiler import frontend, pipeline
from tilekernel.passes.ir import ops

VALID = """module attributes {tk.target = "gfx942", tk.stages = ["tiles"], tk.guards = ["zero(x.stride0 - 1)"]} {
  "tk.kernel"() ({
    "tk.tensor"() {name = "x", element = "f32", shape = ["n"], strides = ["x.stride0"], misalignment = "0"} : () -> ()
    "tk.parameter"() {name = "n", element = "i32"} : () -> ()
    "tk.parameter"() {name = "scale", element = "f32"} : () -> ()
    "tk.grid"() ({
      "tk.tile"() {name = "t", space = "lds", element = "f32", shape = [8, 4]} : () -> ()
      "tk.for"() ({
        "tk.define"() {name = "first", value = "8*i + turn", bound = "N"} : () -> ()
        "tk.map"() ({
          %0 = "tk.read"() {buffer = "x", at = ["first + k"], limits = ["N - first - k - 1"]} : () -> f32
          %1 = "tk.named"() {name = "scale"} : () -> f32
          %2 = "tk.dot"(%0, %1) {axes = [{name = "k", extent = "16"}]} : (f32, f32) -> f32
          %3 = "tk.constant"() {value = "0.5"} : () -> f32
          %4 = "tk.apply"(%2, %3) {op = "add"} : (f32, f32) -> f32
          "tk.write"(%4) {buffer = "t", at = ["r", "0"]} : (f32) -> ()
          gpu.yield
        }) {axes = [{name = "r", extent = "8"}]} : () -> ()
        gpu.yield
      }) {name = "turn", count = "3"} : () -> ()
      // IN GRID
      gpu.yield
    }) {axes = [{name = "i", extent = "div(N, 8)"}], schedule = {block = 64}} : () -> ()
    // IN KERNEL
    gpu.yield
  }) {name = "f", sizes = ["N"]} : () -> ()
}"""
EMPTY_MAP = '"tk.map"() ({ gpu.yield }) {axes = []} : () -> ()'

# What is replaced, by what, the line of the error, and a part of its message.
BROKEN = [
    ('buffer = "x"', 'buffer = "ghost"', 11, "tk.read: no buffer ghost is declared"),
    ('["first + k"]', '["first + j"]', 11, "tk.read: it uses j, which is not a declared integer"),
    ('["first + k"]', '["scale"]', 11, "uses scale"),
    ('["r", "0"]', '["r", "k"]', 16, "tk.write: it uses k"),
    ('count = "3"', 'count = "turn"', 8, "tk.for: it uses turn"),
    ("// IN GRID", '"tk.define"() {name = "d", value = "first", bound = "N"} : () -> ()', 21, "uses first"),
    ("zero(x.stride0", "zero(x.stride1", 1, "uses x.stride1"),
    ('name = "first"', 'name = "i"', 9, "i is already declared"),
    ('{name = "scale"}', '{name = "t"}', 12, "no scalar t is declared"),
    ('["r", "0"]', '["r"]', 16, "t has rank 2, and is accessed at rank 1"),
    ('strides = ["x.stride0"]', "strides = []", 3, "a stride for each axis"),
    ('"lds", element = "f32"', '"lds", element = "banana"', 7, "banana"),
    ('"lds", element = "f32"', '"lds", element = "f16"', 16, "t holds f16, and is accessed as f32"),
    ('{name = "scale"}', '{name = "n"}', 12, "i32 and f32 meet"),
    ('space = "lds"', 'space = "attic"', 7, "is not lds or reg"),
    ("shape = [8, 4]", 'shape = [8, "4"]', 7, "IntegerAttr"),
    ("shape = [8, 4]", "shape = [8, 4], colour = 3", 7, "no attribute colour"),
    ('{name = "r", extent = "8"}', '{name = "r"}', 10, "needs the attribute extent"),
    ('op = "add"', 'op = "xor"', 15, r"xor does not take \(f32, f32\)"),
    ('op = "add"', 'op = "lt"', 15, "bool and f32 meet"),
    ('op = "add"', 'op = "plus"', 15, "there is no operator plus"),
    ('value = "0.5"', 'value = "half"', 14, "half"),
    ("8*i + turn", "8*i +", 9, "malformed index formula"),
    ("div(N, 8)", "div(N)", 6, "malformed call of 'div'"),
    ("block = 64", 'launch = "move.v0"', 6, "launch is not a key of a schedule"),
    ("block = 64", "block = 0", 6, "block cannot be 0"),
    ('["tiles"]', '["threads"]', 13, "tk.dot: it cannot stand at the stage threads"),
    ("// IN GRID", '%t = "tk.test"() {limits = []} : () -> i1', 21, "cannot stand at the stage tiles"),
    ("// IN GRID", "%c = llvm.mlir.constant(0 : i32) : i32", 21, "another dialect"),
    ("// IN GRID", '%c = "tk.constant"() {value = "1"} : () -> f32', 21, "cannot stand in a grid"),
    ("// IN GRID", EMPTY_MAP, 21, "must end in its one tk.write"),
    ("// IN KERNEL", EMPTY_MAP, 24, "after the stage tensors it needs a grid"),
    ("// IN KERNEL", '"tk.barrier"() : () -> ()', 24, "cannot stand directly in a kernel"),
]


def test_valid_ir_passes():
    assert '"tk.dot"' in pipeline.run_passes(VALID, "case.mlir", [])


@pytest.mark.parametrize(("old", "new", "line", "message"), BROKEN)
def test_broken_ir_is_refused_at_its_line(old, new, line, message):
    assert VALID.count(old) == 1
    with pytest.raises(tk.CompileError, match=rf"case.mlir:{line}:\d+: error: .*{message}"):
        pipeline.run_passes(VALID.replace(old, new), "case.mlir", [])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("part = 1 : i64}", "part = 2 : i64}", "its state has no part 2"),
        ("part = 1 : i64, side = 0", "part = 5 : i64, side = 0", "tk.partial: it uses state.5"),
        ('name = "j"}]', 'name = "i"}]', "it uses j"),
        ("part = 1 : i64, side = 1", "part = 1 : i64, side = 2", "its side must be 0 or 1"),
    ],
)
def test_a_reduction_prints_and_parses_and_is_checked(old, new, message):
    statement = assign(at("y", "m", I64), position_of("max", at("x", "m;j"), j="N"), m="M")
    text = pipeline.emit_stage(kernel("x: f32[M, N], inout y: i64[M]", statement), "gfx942", None, "tensors")
    assert pipeline.run_passes(text, "case.mlir", []).strip() == text.strip()
    with pytest.raises(tk.CompileError, match=message):
        pipeline.run_passes(text.replace(old, new), "case.mlir", [])


@pytest.fixture
def faulty_pass(monkeypatch):
    def run(unit):
        ops.Read.update(ops.Read.within(unit.kernel)[0], buffer="ghost")

    monkeypatch.setitem(pipeline.PASSES, "check-engines", run)


def test_opt_verifies_after_each_pass(faulty_pass):
    with pytest.raises(tk.CompileError, match="no buffer ghost"):
        pipeline.run_passes(VALID, "case.mlir", ["check-engines"])


def test_the_tests_verify_after_each_pass(faulty_pass):
    checked = frontend.check_source("kernel k(x: f32[N], out y: f32[N]) { copy y = x }", "k.tk").kernels["k"]
    with pytest.raises(tk.CompileError, match=r"check-engines left IR that does not verify: k.tk:1:.*no buffer ghost"):
        pipeline.emit_stage(checked, "gfx942", None, "tiles")
