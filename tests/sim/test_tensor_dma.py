"""The parts of a TDM descriptor that Triton does not use, and the illegal ones."""

import numpy as np
import pytest

from tilekernel.runtime.sim import Kind

from .kit import fault, run

VALID = 1 | 2 << 126
GATHER, WIDE_INDICES = 1 << 31, 1 << 30


def shape(tile, bounds, pitch):
    """Group 1 for two dimensions of dwords."""
    return 2 << 16 | bounds[0] << 48 | bounds[1] << 80 | tile[0] << 112 | tile[1] << 128 | pitch << 160


def vector(bits, dwords=4):
    return f"<{dwords} x i32> <" + ", ".join(f"i32 {bits >> 32 * n & 0xFFFFFFFF}" for n in range(dwords)) + ">"


def transfer(name, tensor, first, second, indices=None):
    rest = "" if indices is None else f"{vector(indices)}, {vector(indices >> 128)}, "
    return f"""
        %{tensor}.keeps.lds = ptrtoint LDS @lds to i32
        %{tensor}.address = ptrtoint GLOBAL %{tensor} to i128
        %{tensor}.field = shl i128 %{tensor}.address, 64
        %{tensor}.bits = or i128 %{tensor}.field, {first}
        %{tensor}.group = bitcast i128 %{tensor}.bits to <4 x i32>
        call void @llvm.amdgcn.tensor.{name}{"" if rest else ".d2"}(
            <4 x i32> %{tensor}.group, {vector(second, 8)}, {rest}i32 0) ; 1
        call void @llvm.amdgcn.s.wait.tensorcnt(i16 0)
    """


def arrays():
    return {"in": np.arange(1, 31, dtype=np.uint32).reshape(6, 5), "out": np.full((4, 5), 99, np.uint32), "block": 32}


WRITE_OUT = transfer("store.from.lds", "out", VALID, shape((5, 4), (5, 4), 5))


def gather(rows, bits):
    first, indices = VALID | GATHER | WIDE_INDICES * (bits == 32), sum(row << bits * n for n, row in enumerate(rows))
    return transfer("load.to.lds", "in", first, shape((5, 4), (3, 6), 5), indices) + WRITE_OUT


@pytest.mark.parametrize("bits", [16, 32])
@pytest.mark.parametrize("rows", [[4, 0, 5, 4], [0, 4, 4, 6], [6, 6, 7, 7]])
def test_gather_reads_rows_by_number(rows, bits):
    given = arrays()
    run(gather(rows, bits), **given)
    np.testing.assert_array_equal(given["out"], np.pad(given["in"][:, :3], (0, 2))[rows])


@pytest.mark.parametrize("rows", [[4, 0, 6, 6], [0, 6, 4, 4], [7, 6, 6, 6]])
def test_a_gather_fills_rows_out_of_range_only_if_its_indices_never_decrease(rows):
    assert "never decrease" in str(fault(Kind.DESCRIPTOR, gather(rows, 32), 1, **arrays()))


@pytest.mark.parametrize(("bounds", "pitch", "row"), [((5, 0), 5, [0] * 5), ((5, 4), 0, [1, 2, 3, 4, 5])])
def test_a_bound_or_stride_of_zero_means_zero(bounds, pitch, row):
    given = arrays()
    run(transfer("load.to.lds", "in", VALID, shape((5, 4), bounds, pitch)) + WRITE_OUT, **given)
    assert given["out"].tolist() == [row] * 4


def test_a_count_of_zero_moves_nothing():
    fault(Kind.UNWRITTEN, transfer("load.to.lds", "in", VALID - 1, shape((5, 4), (5, 4), 5)) + WRITE_OUT, 1, **arrays())


@pytest.mark.parametrize(
    ("kind", "name", "first", "second", "indices"),
    [
        (Kind.DESCRIPTOR, "load.to.lds", 1, shape((5, 4), (5, 4), 5), None),
        (Kind.DESCRIPTOR, "load.to.lds", VALID | 1 << 12, shape((5, 4), (5, 4), 5), None),
        (Kind.DESCRIPTOR, "load.to.lds", VALID, shape((5, 0), (5, 4), 5) | 2 << 144, 0),
        (Kind.DESCRIPTOR, "load.to.lds", VALID, shape((9999, 9999), (5, 4), 5), None),
        (Kind.DESCRIPTOR, "load.to.lds", VALID | GATHER | WIDE_INDICES, shape((5, 9), (5, 4), 5), 0),
        (Kind.DESCRIPTOR, "store.from.lds", VALID, shape((5, 4), (5, 4), 5) | 1 << 20, None),
        (Kind.OUT_OF_BOUNDS, "load.to.lds", VALID, shape((5, 7), (5, 7), 5), None),
        (Kind.OUT_OF_BOUNDS, "load.to.lds", VALID | 4020 << 32, shape((5, 4), (5, 4), 5), None),
    ],
)
def test_illegal_transfers(kind, name, first, second, indices):
    fault(kind, transfer(name, "in", first, second, indices), 1, **arrays())


def test_a_descriptor_is_one_for_the_whole_wave():
    body = transfer("load.to.lds", "row", VALID, shape((1, 1), (1, 1), 1))
    fault(Kind.DESCRIPTOR, "%row = getelementptr i8, GLOBAL %in, i32 %t" + body, 1, **arrays())
