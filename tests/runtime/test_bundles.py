"""Bundles: what they run, and how damaged ones are refused."""

import json
import pickle
import random
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilekernel as tk
from tilekernel.cli import main
from tilekernel.core.index import Index
from tilekernel.core.records import Launch, TensorMapArgument, Variant
from tilekernel.runtime import storage
from tilekernel.runtime.bundle import Bundle
from tilekernel.runtime.sim import SimDevice

SOURCE = Path(__file__).with_name("version1.tk")
VERSION_1 = SOURCE.with_suffix(".tkb")
X = np.arange(24 * 32, dtype=np.int32).reshape(24, 32)
WITHOUT_COMPILER = """
import sys
sys.modules.update(dict.fromkeys(["mlir", "lark", "llvmlite", "ziglang", "platformdirs"]))
import numpy as np, tilekernel as tk
print(tk.load(sys.argv[1], "sim:gfx942").flip(np.array([[1, 2]], np.int32), 10, 2.0))
from tilekernel.cli import main
main(["run", sys.argv[1], "--no-check", "--device", "sim:gfx942", "M=1", "N=2"])
main(["run", sys.argv[2]])
"""


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "flip.tkb"
    assert main(["compile", str(SOURCE), "--target", "gfx942,gfx1201", "--no-family", "-o", str(path)]) == 0
    return path


def check(module):
    for src in (X, X.T, X[::-1, 3:9], X[:0], np.broadcast_to(X[1, :2], (3, 2))):
        np.testing.assert_array_equal(module.flip(src, 7, 0.5), src[:, ::-1] * 0.5 + 7)
    x = X.copy()
    module.flip(x, 0, 1, dst=x.view(np.float32))
    np.testing.assert_array_equal(x.view(np.float32), X[:, ::-1])
    with pytest.raises(tk.LaunchError, match="N = 3"):
        module.flip(X[:, :3], 0, 1)


@pytest.mark.parametrize("target", ["gfx942", "gfx1201"])
def test_a_bundle_takes_any_arguments(bundle, target):
    check(pickle.loads(pickle.dumps(tk.load(bundle, f"sim:{target}"))))


def test_a_bundle_of_version_1_still_runs():
    check(tk.load(VERSION_1, "sim:gfx942"))


def test_a_bundle_needs_no_compiler(bundle, tmp_path):
    (tmp_path / "new.tk").write_text(SOURCE.read_text())
    command = [sys.executable, "-c", WITHOUT_COMPILER, bundle, tmp_path / "new.tk"]
    done = subprocess.run(command, capture_output=True, text=True, env={})
    assert done.stdout.startswith("[[14. 12.]]\nflip(M=1 N=2"), done.stderr
    assert "needs the compiler, and its package platformdirs is not installed" in done.stderr


def test_a_target_that_it_lacks_is_named(bundle):
    with pytest.raises(tk.LaunchError, match=r"holds flip for gfx942, gfx1201.*--target gfx950"):
        tk.load(bundle, "sim:gfx950").flip(X, 0, 1)


def test_records_survive_storage():
    tensor_map = TensorMapArgument("a", 2, Index.of(0), (Index.parse("div(M + 1, 2)"),), (), (64,), 128)
    variant = Variant("sm_90", (), (Launch("k", Index.of(1), 128, 0, (tensor_map,), 2),), bytes(range(256)), "é")
    assert storage.loads(Variant, storage.dumps(variant)) == variant


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is not a tilekernel bundle"),
        (lambda data: b"kernel k() {}", "is not a tilekernel bundle"),
        (lambda data: data[:20], "is truncated"),
        (lambda data: data[:-1], r"is truncated: it has \d+ of its \d+ bytes"),
        (lambda data: data + b"\n", "is damaged"),
        (lambda data: data[:8] + struct.pack("<I", 3) + data[12:], "has format version 3, .* up to 2: upgrade"),
        (lambda data: storage.seal(b"[" * 100_000), "is malformed"),
        (lambda data: storage.seal(b"\xff"), "is malformed"),
    ],
)
def test_a_damaged_bundle_is_refused(tmp_path, damage, message):
    (tmp_path / "k.tkb").write_bytes(damage(VERSION_1.read_bytes()))
    with pytest.raises(tk.CompileError, match=f"k.tkb {message}"):
        tk.load(tmp_path / "k.tkb")


def test_any_flipped_bit_is_noticed():
    data, rng = VERSION_1.read_bytes(), random.Random(0)
    for at in [*range(64), *rng.sample(range(len(data)), 200)]:
        with pytest.raises(tk.CompileError):
            Bundle.from_bytes(data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :], "k.tkb")


class Idle(SimDevice):
    def load(self, variant, launch):
        return lambda groups, packed, stream: None


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def test_wrong_contents_under_a_right_checksum_give_a_result_or_an_error():
    original = json.loads(storage.unseal(VERSION_1.read_bytes()))
    for variant in original["kernels"][0]["variants"]:
        variant["code"] = variant["llvm"] = ""
    text, rng, refused = json.dumps(original), random.Random(0), 0
    odd = [None, -1, 0, 2**70, 1.5, True, "", "x", "N", "dst", "i8", "div(N", "-N", "inout", [], {}, ["N"], [[]]]
    for _ in range(1000):
        tree = json.loads(text)
        everywhere = list(places(tree))
        (node, key), (other, other_key) = rng.choice(everywhere), rng.choice(everywhere)
        node[key] = rng.choice([rng.choice(odd), json.loads(json.dumps(other[other_key]))])
        if rng.random() < 0.15:
            del node[key]
        try:
            module = tk.Module(Bundle.from_bytes(storage.seal(json.dumps(tree).encode()), "k.tkb"), Idle("gfx942"))
            x = X.copy()
            module["flip"](x, 1, 2.0)
            module["flip"](x, 1, 2.0, dst=x.view(np.float32))
        except tk.Error:
            refused += 1
    assert 500 < refused < 1000
