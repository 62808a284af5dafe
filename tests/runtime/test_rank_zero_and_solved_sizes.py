"""Tensors of one element, and sizes that no axis holds alone."""

import numpy as np
import pytest

import tilekernel as tk
from tilekernel.cli import main

SOURCE = """
kernel scaled(x: f32[N], by: f32[], inout calls: i32[], out y: f32[N], out last: f32[]) {
  copy y = x * by
  copy last = x[-1] * by
  atomic calls += 1
}
kernel shifted(by: f32[], inout y: f32[N]) { copy y = y + by }
kernel lengths(starts: i32[G + 1], out y: i32[G]) { copy y = starts[1:] - starts[:-1] }
kernel heads(x: f32[H * D + P], w: f32[D], pairs: f32[2 * P], out y: f32[H, P]) { copy y = 1 }
kernel halves(x: f32[N // 2], out y: f32[N]) { copy y = 1 }
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    (path := tmp_path_factory.mktemp("source") / "sizes.tk").write_text(SOURCE)
    return path


@pytest.fixture(scope="module")
def module(path, one_device):
    return tk.load(path, device=one_device)


def floats(*values):
    return np.array(values, np.float32)


def check_scaled(module):
    calls = np.array(4, np.int32)
    y, last = module.scaled(floats(1, 2, 3), floats(2).reshape(()), calls)
    assert (y.tolist(), last.shape, last.item(), calls.item()) == ([2, 4, 6], (), 6, 5)


def test_rank_0(module):
    check_scaled(module)


def test_rank_0_in_a_bundle(path, tmp_path):
    bundle = str(tmp_path / "sizes.tkb")
    assert main(["compile", str(path), "--kernel", "scaled", "--target", "gfx942", "--no-family", "-o", bundle]) == 0
    check_scaled(tk.load(bundle, device="sim:gfx942"))


def test_rank_0_on_the_command_line(path, tmp_path, capsys):
    np.save(tmp_path / "by.npy", np.float32(0))
    assert main(["run", str(path), "--kernel", "scaled", f"by={tmp_path / 'by.npy'}", "--out", str(tmp_path)]) == 0
    last = np.load(tmp_path / "last.npy")
    assert (last.shape, last.item()) == ((), 0) and "matches" in capsys.readouterr().out


def test_rank_0_is_read_before_what_overlaps_it_is_written(module):
    y = np.ones(5000, np.float32)
    module.shifted(y[0, ...], y)
    assert (y == 2).all()


@pytest.mark.parametrize(("by", "message"), [(floats(2), r"of rank 1, but `by: f32\[\]` needs 0"), (2.0, "by ")])
def test_rank_0_takes_only_such_an_array(module, by, message):
    with pytest.raises(tk.LaunchError, match=message):
        module.shifted(by, floats(1))


def test_sizes_are_solved(module):
    assert module.lengths(np.array([0, 2, 7], np.int32)).tolist() == [2, 5]
    assert module.heads(np.zeros(23, np.float32), floats(1, 2, 3, 4), np.zeros(6, np.float32)).shape == (5, 3)


@pytest.mark.parametrize(
    ("name", "lengths", "sizes", "message"),
    [
        ("heads", (23, 4, 5), {}, r"pairs has shape \(5,\), but no P gives axis 0 of `pairs: f32\[2\*P\]`"),
        ("heads", (22, 4, 6), {}, "no H gives .* with D = 4, with P = 3"),
        ("heads", (1, 1, 6), {}, "no H gives"),
        ("heads", (3, 0, 6), {}, "settles H: pass H="),
        ("heads", (23, 4, 6), {"H": 4}, r"needs 14 on axis 0, with P = 7 \(from axis 0 of x\)"),
        ("halves", (4,), {}, "settles N: pass N="),
    ],
)
def test_a_size_with_no_one_solution_is_refused(module, name, lengths, sizes, message):
    with pytest.raises(tk.LaunchError, match=message):
        module[name](*(np.zeros(length, np.float32) for length in lengths), **sizes)


def test_as_torch_operators(module):
    torch = pytest.importorskip("torch")
    lengths = tk.register_torch_op(module.lengths, "solved::lengths")
    starts = torch.tensor([0, 2, 7], dtype=torch.int32)
    assert lengths(starts).tolist() == lengths(starts, 2).tolist() == [2, 5]
    assert lengths(starts.to("meta")).shape == (2,)
    scaled = tk.register_torch_op(module.scaled, "solved::scaled")
    arguments = torch.ones(3), torch.tensor(2.0), torch.tensor(0, dtype=torch.int32)
    assert scaled(*arguments)[1].item() == 2
    assert scaled(*(each.to("meta") for each in arguments))[1].shape == ()
