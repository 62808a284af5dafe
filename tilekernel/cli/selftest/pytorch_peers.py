"""PyTorch's way of doing each timed case. It runs in a worker of its own, so it cannot spoil a verdict."""

import statistics
from collections.abc import Callable
from importlib import import_module
from typing import Any

from tilekernel.cli.selftest.cases import Case, settings
from tilekernel.core.elements import Element
from tilekernel.runtime.devices import split_name
from tilekernel.runtime.timing import time_on_device


def time_pytorch(case: Case, device: str) -> float | str:
    """The seconds that PyTorch takes, or why it gave none."""
    torch = import_module("torch")
    driver, index = split_name(device)
    if not (getattr(torch.version, driver) and torch.cuda.is_available()):
        return f"is not built for {device}"
    torch.cuda.set_device(index or 0)  # its current stream is the default one, as ours is
    return statistics.median(time_on_device(pytorch_work(torch, case, case.gpu_sizes, "cuda"), device))


def pytorch_work(torch: Any, case: Case, sizes: str, device: str) -> Callable[[], object]:
    """Like our kernel, it writes into a tensor that is there already."""
    lengths = {name: int(length) for name, length in settings(sizes)}
    dtype = getattr(torch, Element(dict(settings(case.defines)).get("T", "f16")).dtype.name)

    def drawn(axes: str) -> Any:
        return torch.randn([lengths[axis] for axis in axes], dtype=dtype, device=device)

    if case.kernel == "linear":
        x, w, y = drawn("MK"), drawn("NK"), drawn("MN")
        return lambda: torch.mm(x, w.T, out=y)
    if case.kernel == "scatter_add":
        src, rows, dst = drawn("MN"), torch.randint(lengths["V"], [lengths["M"]], device=device), drawn("VN")
        return lambda: dst.index_add_(0, rows, src)
    src = {"move": drawn("MN"), "transpose": drawn("MN").T}[case.kernel]
    dst = torch.empty(src.shape, dtype=dtype, device=device)
    return lambda: dst.copy_(src)
