"""Which variant a call gets from a bundle, and what it is told when that is the general one."""

import shlex
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest

import tilekernel as tk
from tilekernel.bundling.build import build_bundle, listed_call
from tilekernel.bundling.request import Request
from tilekernel.cli import main
from tilekernel.core.records import Launch
from tilekernel.module import read_origin
from tilekernel.runtime.bundle import best_variant

USUAL = Path(__file__).with_name("usual.tk")
SOURCE = read_origin(USUAL)
TOOLS = Path(__file__).parents[1] / "tools"
TARGET, DEVICE = "gfx942", "sim:gfx942"
FORTRAN = {"u.order": "F", "v.order": "F"}


def chosen(bundle, name, shape, source=SOURCE):
    return best_variant(bundle.variants(name), listed_call(source, name, TARGET, shape))


def from_source(name, shape):
    return SOURCE.variant_like(name, TARGET, listed_call(SOURCE, name, TARGET, shape))


@pytest.fixture(scope="module")
def family():
    return build_bundle(SOURCE, Request({"scale": []}, [TARGET]), jobs=1)


@pytest.mark.parametrize(
    "shape",
    [
        {"M": 3000, "N": 5000},
        {"M": 40, "N": 8, "device.units": 228},
        {"M": 3000, "N": 5000, **FORTRAN},
        {"M": 3000, "N": 5000, "u.stride0": 5008, "v.stride0": 5120},
        {"M": 3001, "N": 4999, "u.misalignment": 1, "v.misalignment": 3},
        {"M": 3000, "N": 5000, "call.aliased": 1},
        {"M": 1 << 17, "N": 1 << 16, **FORTRAN},
    ],
    ids=str,
)
def test_a_usual_call_gets_the_code_that_the_source_gives(family, shape):
    assert chosen(family, "scale", shape).code == from_source("scale", shape).code


def test_a_product_keeps_its_plan_at_other_sizes_and_on_other_parts():
    listed = [dict.fromkeys("MNK", 4096), {"M": 256, "N": 256, "K": 65536}]
    bundle = build_bundle(SOURCE, Request({"matmul": listed}, [TARGET], family=False))
    large, deep, general = bundle.variants("matmul")
    assert chosen(bundle, "matmul", listed[0]) is chosen(bundle, "matmul", {"M": 8192, "K": 512}) is large
    for shape in (dict.fromkeys("MNK", 2048), dict.fromkeys("MNK", 8200), {"device.units": 228}):
        assert chosen(bundle, "matmul", shape) is not general
    assert chosen(bundle, "matmul", {"M": 384, "N": 128, "K": 40000, "device.units": 104}) is deep
    assert deep.code == from_source("matmul", listed[1]).code


def test_several_processes_make_the_same_bundle(family):
    assert build_bundle(SOURCE, Request({"scale": []}, [TARGET]), jobs=2).to_bytes() == family.to_bytes()


def test_a_stored_schedule_serves_its_class_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEKERNEL_TUNING", str(shutil.copytree(TOOLS / "version1", tmp_path / "tuning")))
    source = read_origin(TOOLS / "version1.tk")

    def block(shape, **options):
        bundle = build_bundle(source, Request({"flip": []}, [TARGET], family=False, **options))
        steps = chosen(bundle, "flip", {"M": 6, "N": 40, "device.units": 8} | shape, source).steps
        return next(step.block for step in steps if isinstance(step, Launch))

    assert block({}) == block({"M": 8, "N": 64}) == block({}, units=[8]) == 192
    assert 192 not in (block({"M": 9}), block({"device.units": 9}), block({}, tuned=False), block({}, units=[9]))


def test_a_damaged_stored_schedule_is_left_out(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEKERNEL_TUNING", str(tmp_path))
    (tmp_path / "scale-0.json").write_text("{")
    with pytest.warns(UserWarning, match="scale-0.json is left out"):
        assert build_bundle(SOURCE, Request({"scale": []}, [TARGET], family=False)).kernels


def test_the_general_variant_warns_once_with_a_command_that_cures_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source, path = "-it's $HOME.tk", "my kernels.tkb"
    Path(source).write_text("const F = 2\nkernel scale(u: f32[M, N], out v: f32[M, N]) { copy v = u * F }")
    options = ["--target", TARGET, "-D", "F=3", "--with", "block=128", "--no-family", "M=16,32"]
    assert main(["compile", f"./{source}", *options, "-o", path]) == 0
    u = np.arange(400 * 600, dtype=np.float32).reshape(400, 600)[:, ::2]
    with warnings.catch_warnings(record=True, action="always") as caught:
        scale = tk.load(path, DEVICE).scale
        scale(u[:9])
        assert not caught
        scale(u), scale.on(0)(u[1:])
        (warning,) = caught
        cause, command = str(warning.message).split("\n")
        assert warning.filename == __file__ and "needs: u is dense and row-major" in cause
        assert main(shlex.split(command)[1:]) == 0
        np.testing.assert_array_equal(tk.load(path, DEVICE).scale(u), u * 3)
        assert len(caught) == 1
    assert {"--shape=scale:M=32", "--with=block=128"} < set(read_origin(path).options)


def test_a_bundle_s_options_make_it_again(tmp_path):
    module = tk.load(USUAL, schedule={"tile": [32, 64]}, preload=False)
    tk.save(module, tmp_path / "a.tkb", TARGET, kernels="transpose", family=False, tuned=False)
    options = read_origin(tmp_path / "a.tkb").options
    assert "--shape=transpose:" in options  # so that a further shape does not take the large call's place
    assert main(["compile", str(USUAL), *options, "-o", str(tmp_path / "b.tkb")]) == 0
    assert (tmp_path / "a.tkb").read_bytes() == (tmp_path / "b.tkb").read_bytes()


def test_a_bundle_of_version_1_warns_too():
    flip = tk.load(Path(__file__).parents[1] / "runtime/version1.tkb", DEVICE).flip
    with pytest.warns(UserWarning, match=r"(?s)--shape=flip:M=400,N=256,.*src.order=F.*the bundle was made with"):
        flip(np.zeros((400, 256), np.int32, "F"), 0, 1)


def test_save_takes_what_the_command_takes(tmp_path):
    shapes = [{"M": 16, **FORTRAN}, {"M": 32, **FORTRAN}]
    tk.save(tk.load(USUAL), tmp_path / "a.tkb", TARGET, kernels="scale", shapes=shapes, cus=[8, 228], family=False)
    options = f"--kernel scale --target {TARGET} M=16,32 u.order=F v.order=F --cus 8,228 --no-family"
    assert main(["compile", str(USUAL), *options.split(), "-o", str(tmp_path / "b.tkb")]) == 0
    assert (tmp_path / "a.tkb").read_bytes() == (tmp_path / "b.tkb").read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"module": "usual.tk"}, "a module that was loaded from a source"),
        ({"path": "k.bin"}, "must end in .tkb"),
        ({"path": "absent/k.tkb"}, "No such file"),
        ({"targets": []}, "unknown target"),
        ({"kernels": "scales"}, "did you mean `scale`"),
        ({"shapes": {"M": 5}}, "a list of dictionaries"),
        ({"shapes": {"matmul": [{}]}}, "shapes has matmul, and kernels does not"),
        ({"shapes": [(5, 7)]}, "a shape must be a dictionary"),
        ({"shapes": [{"M": 1.5}]}, "M must be an integer from 0"),
        ({"shapes": [{"u.order": "K"}]}, "u.order must be C or F"),
        ({"shapes": [{"u.stride2": 1}]}, "scale has no u.stride2"),
        ({"cus": 0}, "cus must be an integer from 1"),
        ({"jobs": 0}, "jobs must be an integer from 1"),
    ],
    ids=str,
)
def test_save_refuses_mistakes(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tk.Error, match=message):
        tk.save(**{"module": tk.load(USUAL), "path": "k.tkb", "targets": TARGET, "kernels": "scale", **options})
    assert not list(tmp_path.iterdir())
