"""A cluster's workgroups run together: their ids, their barrier and the loads that they share."""

import numpy as np
import pytest

from tilekernel.core.errors import LaunchError
from tilekernel.runtime.sim import Kind, SimDevice

from .kit import fault, run, words
from .test_tensor_dma import VALID, shape, vector

IDS = """
    %cluster = call i32 @llvm.amdgcn.cluster.id.x()
    %rank = call i32 @llvm.amdgcn.cluster.workgroup.id.x()
    %at = getelementptr i32, GLOBAL %out, i32 %id
"""
FUSED = "call void @llvm.amdgcn.s.cluster.barrier() ; 1\n"
SIGNAL = "call void @llvm.amdgcn.s.barrier.signal(i32 -3) ; 2\n"
WAIT = "call void @llvm.amdgcn.s.barrier.wait(i16 -3) ; 3\n"


def only_if(name, condition, body):
    return f"%{name} = icmp {condition}\nbr i1 %{name}, label %{name}.do, label %{name}.done\n" + (
        f"{name}.do:\n{body}\nbr label %{name}.done\n{name}.done:\n"
    )


def test_ids():
    body = """
        %last = call i32 @llvm.amdgcn.cluster.workgroup.max.id.x()
        %hundreds = mul i32 %cluster, 100
        %tens = mul i32 %rank, 10
        %both = add i32 %hundreds, %tens
        %all = add i32 %both, %last
        store i32 %all, GLOBAL %at
    """
    out = words(6 * 64)
    run(IDS + body, SimDevice("gfx1250", seed=1), groups=6, cluster=3, out=out)
    assert out[::64].tolist() == [2, 12, 22, 102, 112, 122]


SPLIT = "BARRIER\n" + only_if("LEADS", "eq i32 %w, 0", SIGNAL) + WAIT


@pytest.mark.parametrize("barrier", [FUSED, SPLIT])
def test_none_passes_the_barrier_before_its_whole_cluster_arrives(barrier):
    """Each rank counts itself in and meets the others at a barrier of its own. The clusters fill several batches."""
    arrive = 'atomicrmw add GLOBAL %count, i32 1 syncscope("agent") monotonic\n'
    body = IDS + "%count = getelementptr i32, GLOBAL %counts, i32 %cluster\n"
    for rank in range(3):
        look = f'%seen{rank} = load atomic i32, GLOBAL %count syncscope("agent") monotonic, align 4\n'
        steps = arrive + barrier.replace("LEADS", f"leads{rank}") + look
        body += only_if(f"is{rank}", f"eq i32 %rank, {rank}", f"{steps}store i32 %seen{rank}, GLOBAL %at")
    out = words(90 * 64)
    run(body, SimDevice("gfx1250", seed=1), groups=90, cluster=3, out=out, counts=words(30))
    assert set(out.tolist()) == {3 * 64}


def test_a_workgroup_that_has_ended_is_not_waited_for():
    out = words(4 * 64)
    run(IDS + only_if("stays", "ne i32 %rank, 3", FUSED + "store i32 1, GLOBAL %at"), groups=4, cluster=4, out=out)
    assert out[::64].tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize(
    ("body", "lines"),
    [
        (SIGNAL + WAIT, (2,)),
        (WAIT, (3,)),
        (only_if("leads", "eq i32 %id, 0", SIGNAL) + WAIT, (3, 3)),
    ],
)
def test_one_wave_of_each_workgroup_must_signal(body, lines):
    fault(Kind.DIVERGENT_BARRIER, body, *lines, groups=2, cluster=2)


def test_the_workgroup_must_meet_between_a_wait_and_the_next_signal():
    first, second = (only_if(name, "eq i32 %w, 0", SIGNAL) + WAIT for name in ("first", "second"))
    run(first + "BARRIER\n" + second, groups=2, cluster=2)
    fault(Kind.DIVERGENT_BARRIER, first + second, 2, groups=2, cluster=2)


def test_the_barrier_orders_no_global_memory():
    body = IDS + "store i32 1, GLOBAL %at ; 4\nRELEASE\n" + FUSED + "load i32, GLOBAL %out ; 5"
    fault(Kind.RACE, body, 5, 4, groups=2, cluster=2, out=words(128))


# Neighbours in pairs share a row of 32 words.
SHARED_ROW = f"""{IDS}
    %pair = lshr i32 %g, 1
    %row = getelementptr [32 x i32], GLOBAL %in, i32 ROW
    %even = and i32 %rank, -2
    %mask = shl i32 RECEIVERS, %even
    %mine = getelementptr i32, LDS @lds, i32 %t
    LOAD
    %word = load i32, LDS %mine ; 2
    store i32 %word, GLOBAL %at
"""
LOADS = {
    "tensorcnt": f"""
        %address = ptrtoint GLOBAL %row to i128
        %field = shl i128 %address, 64
        %bits = or i128 %field, {VALID}
        %first = bitcast i128 %bits to <4 x i32>
        %low = or i32 %mask, {2 << 16}
        %second = insertelement {vector(shape((32, 1), (32, 1), 32), 8)}, i32 %low, i32 0
        call void @llvm.amdgcn.tensor.load.to.lds.d2(<4 x i32> %first, <8 x i32> %second, i32 0) ; 1
    """,
    "asynccnt": """
        %from = getelementptr i32, GLOBAL %row, i32 %t
        call void @llvm.amdgcn.cluster.load.async.to.lds.b32(GLOBAL %from, LDS %mine, i32 0, i32 0, i32 %mask) ; 1
    """,
}


def multicast(counter, row="%pair", receivers="3", allowed=0, cluster=4):
    load = f"{LOADS[counter]}call void @llvm.amdgcn.s.wait.{counter}(i16 {allowed})"
    body = SHARED_ROW.replace("LOAD", load).replace("ROW", row).replace("RECEIVERS", receivers)
    arrays = {"in": np.arange(256, dtype=np.uint32).reshape(8, 32), "out": words(256).reshape(8, 32)}
    return body, {"groups": 8, "block": 32, "cluster": cluster, **arrays}


@pytest.mark.parametrize("counter", LOADS)
def test_a_multicast_reaches_each_workgroup_through_its_own_wait(counter):
    body, options = multicast(counter)
    run(body, **options)
    np.testing.assert_array_equal(options["out"], options["in"][:4].repeat(2, axis=0))
    body, options = multicast(counter, allowed=1)
    fault(Kind.NOT_WAITED, body, 2, 1, **options)


@pytest.mark.parametrize("counter", LOADS)
@pytest.mark.parametrize(
    ("change", "message"),
    [({"row": "%g"}, "issues no such load"), ({"receivers": "1"}, "leaves out"), ({"receivers": "7"}, "beyond")],
)
def test_the_requests_of_a_multicast_must_agree(counter, change, message):
    body, options = multicast(counter, **change)
    assert message in str(fault(Kind.DESCRIPTOR, body, 1, **options))


def test_a_tdm_mask_needs_a_cluster():
    body, options = multicast("tensorcnt", cluster=1)
    assert "outside a cluster" in str(fault(Kind.DESCRIPTOR, body, 1, **options))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gfx942", "groups": 2, "cluster": 2}, "no clusters of 2"),
        ({"groups": 17, "cluster": 17}, "no clusters of 17"),
        ({"groups": 3, "cluster": 2}, "not whole clusters"),
        ({"groups": 4, "cluster": 2, "attributes": '"amdgpu-cluster-dims"="4,1,1"'}, r"takes clusters of \(4, 1, 1\)"),
    ],
)
def test_bad_launches(options, message):
    with pytest.raises(LaunchError, match=message):
        run("", **options)
