"""The `tkc` command."""

import json
import re
import struct
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tilekernel.cli import COMMANDS, main
from tilekernel.cli import run as run_command

SOURCE = """\
const T = f32
kernel flip(src: T[M, N], out dst: T[M, N]) {
  copy dst = src[::-1]
}
kernel blend(x: f32[N], alpha: f32, every: i32, inout y: f32[N // every]) {
  require N % 32 == 0
  reorder y[i] = y[i] + exp(x[i * every]) * alpha
}
kernel place(src: f32[N], slots: i32[N], inout table: f32[G + 1]) {
  reorder table[slots[n]] = src[n]
}
"""
X = np.arange(35, dtype=np.float32).reshape(5, 7)


@pytest.fixture
def tkc(tmp_path, monkeypatch, capsys):
    """Runs a command line beside `k.tk`, and gives what it printed: its errors if it `fails`."""
    monkeypatch.chdir(tmp_path)
    Path("k.tk").write_text(SOURCE)

    def run(line, *more, fails=False):
        try:
            status = main([*line.split(), *more])
        except SystemExit as stop:
            status = stop.code
        printed = capsys.readouterr()
        assert status == int(fails), printed
        return printed.err or printed.out if fails else printed.out

    return run


def test_run_draws_what_it_is_not_given(tkc, one_device):
    lines = tkc(f"run k.tk --device {one_device} alpha=-2").splitlines()
    assert [line.partition("(")[0] for line in lines] == ["flip", "blend", "place"]
    assert all(f"on {one_device}" in line and line.endswith("matches the reference") for line in lines)
    assert "alpha=-2.0" in lines[1]


@pytest.mark.parametrize("saved", [X, np.asfortranarray(X), X.astype(">f4"), np.asfortranarray(X.astype(">f4"))])
def test_run_on_npy_files(tkc, one_device, saved):
    np.save("my data.npy", saved)
    assert "flip(M=5 N=7)" in tkc(f"run k.tk --kernel flip --device {one_device} --out a/b", "src=my data.npy")
    np.testing.assert_array_equal(np.load("a/b/dst.npy"), X[::-1], strict=True)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_types_that_npy_cannot_name_travel_as_raw_bytes(tkc, one_device, dtype):
    saved = X.astype(dtype)
    saved.view(np.uint8)[0, :5] = list(b"'<f1'")  # only in the header is this a type
    np.save("x.npy", saved)
    tkc(f"run k.tk --kernel flip -D T={dtype.__name__} --device {one_device} src=x.npy --out .")
    assert np.load("dst.npy").tobytes() == saved[::-1].tobytes()


def test_several_kernels_can_be_chosen(tkc, one_device):
    lines = tkc(f"run --kernel place k.tk --seed 0 --kernel flip --device {one_device}").splitlines()
    assert [line.partition("(")[0] for line in lines] == ["place", "flip"]


def test_a_race_is_shown_at_its_line_and_the_other_kernels_still_run(tkc, capsys):
    racy = "kernel last(a: f32[N], out b: f32[8]) { grid i in 0:N:8 {\n  copy b[0:+8] = a[i:+8]\n} }\n"
    Path("k.tk").write_text(racy + SOURCE)
    assert main(["run", "k.tk", "N=64", "--kernel", "last", "--kernel", "flip", "--device", "sim:gfx942"]) == 1
    out, err = capsys.readouterr()
    assert out.startswith("last(N=64) on sim:gfx942: FAULT: race between workgroups\nflip(") and "matches" in out
    first, line, caret, one, other, advice = err.splitlines()
    assert first.startswith("k.tk:2:3: error: race between workgroups: at byte 0 of b")
    assert (line, caret) == ("  copy b[0:+8] = a[i:+8]", "  ^")
    assert one != other and all("k.tk:2:3: write by workgroup" in side for side in (one, other)) and "atomic" in advice


def test_count_shows_the_traffic_of_each_line(tkc):
    _, head, line, total = tkc("run k.tk --kernel flip M=8 N=64 --device sim:gfx942 --count").splitlines()
    want = {"global_read": 2048, "global_written": 2048, "lds_read": 0, "lds_written": 0, "bank_conflicts": 0}
    counts = dict(zip(head.split()[1:], map(int, total.split()[1:])))
    assert counts.pop("transactions") >= 32 and counts == want
    assert line.split() == ["3:3", *total.split()[1:]]


def test_shuffle_draws_the_order_of_workgroups_from_the_seed(tkc):
    Path("k.tk").write_text("kernel k(at: i32[N], inout y: i32[1]) { reorder y[at[n]] = n }")
    np.save("at.npy", np.zeros(1 << 16, np.int32))

    def winner(options):
        tkc(f"run k.tk at=at.npy --no-check --out . --device sim:gfx942 {options}")
        return np.load("y.npy").item()

    first, again, *others = (winner(f"--shuffle --seed {seed}") for seed in (1, 1, 2, 3))
    assert first == again and len({first, *others}) > 1 and winner("--seed 1") == winner("--seed 2")


def test_cus_sets_the_simulated_units(tkc):
    update = "atomic y[0:+1] += 1 with scope = workgroup"  # a false promise, unless one workgroup does all
    Path("k.tk").write_text(f"kernel k(inout y: i32[1]) {{ grid g in 0:6 with occupancy = 1 {{ {update} }} }}")
    assert "matches" in tkc("run k.tk --device sim:gfx942 --cus 1")
    assert "scope too narrow" in tkc("run k.tk --device sim:gfx942 --cus 6", fails=True)


@pytest.mark.parametrize(("output", "expected"), [("k.mlir", "tk.map"), ("k.ptx", ".target sm_90"), ("k.s", "amdgcn")])
def test_the_suffix_of_the_output_chooses_what_it_holds(tkc, output, expected):
    tkc(f"compile k.tk --kernel flip -o {output}")
    assert expected in Path(output).read_text()


def test_run_and_explain_take_strides(tkc, one_device):
    line = f"run k.tk --kernel flip --device {one_device} M=5 N=7 src.stride0=-20 src.stride1=2 dst.order=F"
    assert "dst.order=F) on" in (printed := tkc(line)) and "matches" in printed
    assert "through LDS" in tkc("explain k.tk --kernel flip src.order=F")


def test_run_cuts_the_batch_of_a_costly_kernel(tkc, one_device):
    fusion = str(Path(__file__).parents[1] / "conformance" / "fusion.tk")
    printed = tkc(f"run --kernel plain_attention -D D=16 --device {one_device}", fusion)
    heads, queries, keys = map(int, re.findall(r"[HSL]=(\d+)", printed))
    assert heads < 16 and min(queries, keys) > 64 and "matches the reference" in printed
    assert "atomics decides them: rank, tokens" in tkc(
        f"run --kernel sort_tokens --device {one_device}", fusion, "S=99"
    )


def test_a_size_is_solved_from_a_computed_axis(tkc, one_device):
    np.save("table.npy", np.zeros(1234, np.float32))
    assert "G=1233" in tkc(f"run k.tk --kernel place --device {one_device} table=table.npy")


@pytest.mark.parametrize(("kernel", "name", "error"), [("flip", "dst", 2e-7), ("blend", "y", 1e-2)])
def test_run_fails_on_a_mismatch(tkc, one_device, monkeypatch, kernel, name, error):
    def skewed(checked, arguments, sizes, real=run_command.run_reference):
        real(checked, arguments, sizes)
        arguments[name].flat[3] += error * (1 + abs(arguments[name].flat[3]))

    monkeypatch.setattr(run_command, "run_reference", skewed)
    printed = tkc(f"run k.tk --kernel {kernel} --device {one_device}", fails=True)
    assert "DOES NOT MATCH" in printed and f"{name} differs in 1 of" in printed
    assert "matches" in tkc(f"run k.tk --kernel {kernel} --device {one_device} --tolerance 0.1")


@pytest.mark.parametrize(
    ("stage", "expected"),
    [
        ("tensors", "tk.map"),
        ("tiles", "tk.grid"),
        ("threads", "llvm.load"),
        ("llvm", "amdgpu_kernel"),
        ("asm", "gfx942"),
    ],
)
def test_compile_prints_each_stage(tkc, stage, expected):
    assert expected in tkc(f"compile k.tk --kernel flip --target gfx942 --emit {stage}")


def test_compile_picks_large_sizes_that_the_kernel_takes(tkc):
    Path("k.tk").write_text("kernel k(out y: f32[N]) { require N % 3 == 0  copy y = 1 }")
    tkc("compile k.tk -o k.hsaco")
    size = json.loads(Path("k.hsaco.json").read_text())["example"]["N"]
    assert size % (3 * 1024) == 0 and size > 1 << 20


def test_the_guards_of_a_product_are_described_without_abbreviations(tkc):
    from tilekernel.core.index import Index

    Path("k.tk").write_text("kernel k(a: f16[M, K], b: f16[K, N], out c: f16[M, N]) { gemm c = a @ b }")
    tkc("compile k.tk --target gfx942 -o k.hsaco M=8192 N=8192 K=8192")
    described = json.loads(Path("k.hsaco.json").read_text())

    def serves(**sizes):
        return all(Index.parse(guard).evaluate(described["example"] | sizes) for guard in described["guards"])

    assert described["abbreviations"] == []
    assert serves() and not serves(M=256, N=256, K=65536)


def test_options_reach_the_compiler(tkc):
    line = "compile k.tk --kernel flip --emit llvm"
    assert "inreg" in tkc(line) and "inreg" not in tkc(line, "--no-preload")
    assert '"amdgpu-flat-work-group-size"="64,64"' in tkc(line, "--with", "block=64")


def test_opt_takes_what_compile_prints(tkc):
    tkc("compile k.tk --emit tensors -o k.mlir")
    printed = tkc("opt k.mlir")
    assert printed == Path("k.mlir").read_text() and printed.count("// -----") == 2
    assert tkc("opt k.mlir --passes specialize") != printed
    Path("bad.mlir").write_text(printed + "// -----\nnonsense\n")
    assert f"bad.mlir:{printed.count(chr(10)) + 2}:1: error" in tkc("opt bad.mlir", fails=True)


def test_the_description_of_a_code_object_is_enough_to_launch_it(tkc):
    from tilekernel.core.records import Launch, Variant
    from tilekernel.runtime.sim import SimDevice

    line = "compile k.tk --kernel flip --target gfx942 M=5 N=7"
    tkc(line, "--emit", "bin")
    assert Path("flip.hsaco").read_bytes().startswith(b"\x7fELF")
    (step,) = json.loads(Path("flip.hsaco.json").read_text())["steps"]
    device, packed = SimDevice("gfx942"), bytearray(step["argument_bytes"])
    arrays = {name: device.array(X.shape, X.dtype) for name in ("src", "dst")}
    arrays["src"][:] = X
    for argument in step["arguments"]:
        value = arrays[argument["buffer"]].ctypes.data if "buffer" in argument else argument["example"]
        struct.pack_into({4: "<I", 8: "<Q"}[argument["bytes"]], packed, argument["at"], value)
    variant = Variant("gfx942", (), (), b"", tkc(line, "--emit", "llvm"))
    device.load(variant, Launch(step["symbol"], None, step["block"], step["lds_bytes"], ()))(step["example"], packed, 0)
    np.testing.assert_array_equal(arrays["dst"], X[::-1])


def test_a_source_as_windows_saves_it(tkc):
    untidy = "\ufeff# größe → 大きさ\n" + SOURCE.replace("  ", "\t")
    Path("my kernels.tk").write_bytes(untidy.replace("\n", "\r\n").encode())
    assert tkc("compile --kernel flip", "my kernels.tk") == tkc("compile --kernel flip k.tk")


def test_an_error_quotes_its_line(tkc):
    Path("k.tk").write_bytes(SOURCE.replace("src[::-1]", "scr").replace("\n", "\r\n").encode())
    first, line, caret = tkc("compile k.tk", fails=True).split("\n")[:3]
    assert first.startswith("k.tk:3:14: error: ") and (line, caret) == ("  copy dst = scr", " " * 13 + "^")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required: COMMAND"),
        ("complie k.tk", "invalid choice"),
        ("compile absent.tk", "cannot read absent.tk"),
        ("compile x.npy", "x.npy is not UTF-8 text"),
        ("compile k.tk --kernel flop", "no kernel flop; did you mean `flip`?"),
        ("compile k.tk --target gfx924", "unknown target 'gfx924'"),
        ("compile k.tk --target all", "--emit asm takes one target"),
        ("compile k.tk --emit bin", "--emit bin takes one kernel"),
        ("compile k.tk --emit bundle -o k.bundle", "must end in .tkb"),
        ("compile k.tk -o k.cpp", "the suffix .cpp does not say what to write"),
        ("compile k.tk M=4,8", "--emit asm takes one shape"),
        ("compile k.tk --cus 4,many", "--cus must be an integer from 1"),
        ("compile k.tk --shape flop:M=4", "no kernel flop; did you mean `flip`?"),
        ("compile k.tk --shape blend:M=4", "blend has no parameter or size M"),
        ("compile k.tk --shape M=4,M=5", "M is given twice"),
        ("compile k.tk --shape M", "expected NAME=VALUE"),
        ("compile k.tk src.stride7=1", "no kernel has a src.stride7"),
        ("compile k.tk -o absent/k.tkb", "absent/k.tkb: No such file"),
        ("run k.tk src.order=Z", "src.order must be C or F"),
        ("run k.tk --kernel flip M=99999 src.stride0=99999999999999", "which no memory holds"),
        ("compile k.tk -o k.tk", "k.tk is the source"),
        ("compile k.tk --emit tensors -o absent/k.mlir", "absent/k.mlir: No such file"),
        ("compile k.tk alpha=1", "alpha does not change what is compiled"),
        ("compile k.tk --kernel blend N=33", "N = 33"),
        ("compile k.tk -D T", "expected NAME=VALUE"),
        ("compile k.tk --with vai=tdm", "did you mean `via`?"),
        ("run k.tk m=3", "no parameter or size m; did you mean `M`?"),
        ("run k.tk M=3 M=4", "M is given twice"),
        ("run k.tk M=many", "M must be an integer"),
        ("run k.tk M=-1", "the size M must be from 0"),
        ("run k.tk M=4000000000 N=4000000000", "which no memory holds"),
        ("run k.tk --kernel blend alpha=0,5", "alpha must be a number, such as 0.5"),
        ("run k.tk --kernel blend N=33", "N = 33"),
        ("run k.tk --device sim:gfx900", "the simulator has gfx90a"),
        ("run k.tk --device gfx942", "or sim:gfx942 for its simulator"),
        ("run k.tk --kernel flip --out k.tk", "--out takes a folder"),
        ("run k.tk --tolerance nan", "expected a finite number"),
        ("run k.tk --seed -1", "expected an integer from 0"),
        ("run k.tk --device sim:gfx942 --cus 99999999999", "--cus is at most"),
        ("run k.tk --out results", "--out takes one kernel"),
        ("run k.tk src=absent.npy", "cannot read src from absent.npy"),
        ("run k.tk src=k.tk", "k.tk, which is not a sound .npy file"),
        ("run k.tk src=short.npy", "short.npy, which is not a sound .npy file"),
        ("run k.tk src=x.npy -D T=f16 --kernel flip", "x.npy holds float32, but `src: f16[M, N]` needs float16"),
        ("run k.tk src=x.npy M=4 --kernel flip", "src has shape (5, 7)"),
        ("run k.tk x=x.npy --kernel blend", "x.npy has shape (5, 7), which is not the rank"),
        ("bench k.tk --device sim:gfx942", "timing needs a GPU"),
        ("opt k.tk", "k.tk:1:1: error"),
        ("opt k.tk --passes nothing", "there is no pass 'nothing'"),
    ],
)
def test_mistakes_get_a_clear_error(tkc, line, message):
    np.save("x.npy", X)
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-9])
    printed = tkc(line, fails=True)
    assert "error: " in printed and message in printed


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_a_place_in_the_manual(tkc, command):
    assert f"usage: tkc {command}" in tkc(command, "--help")
    assert f"## `tkc {command}`" in (Path(__file__).parents[2] / "docs" / "cli.md").read_text()


def test_devices_marks_one_as_the_default(tkc):
    printed = tkc("devices")
    assert printed.count("(default)") == 1 and "sim:gfx942" in printed


@pytest.mark.skipif(sys.flags.dev_mode, reason="development mode shows the traceback")
def test_a_fault_of_our_own_is_no_traceback(tkc, monkeypatch):
    monkeypatch.setattr(run_command, "make_inputs", lambda *_: 1 / 0)
    assert "error: a fault in tilekernel itself, at test_tkc.py" in tkc("run k.tk", fails=True)
