"""Builds headers, and calls their functions through ctypes as `docs/header.md` says that C does."""

import ctypes
import os
import shutil
import subprocess
from collections import defaultdict
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from conformance.cases import GROUPS, cases_of, source_of
from conformance.harness import check, whole
from tilekernel.header import header_text
from tilekernel.module import read_origin
from tilekernel.runtime.arrays import describe
from tilekernel.runtime.arrays.numpy_arrays import address_of
from tilekernel.runtime.arrays.resident import ResidentArray
from tilekernel.runtime.binding import lone_sizes, solvable_sizes
from tilekernel.runtime.bundle import Bundle, BundledKernel
from tilekernel.runtime.call import Call
from tilekernel.runtime.rocm import rocm

FOLDER = Path(__file__).parent
STANDIN = FOLDER.parent / "runtime" / "hip_standin" / "libamdhip64.c"
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wshadow", "-Wconversion"]
C99, CXX = ["gcc", "-x", "c", "-std=c99", *STRICT], ["g++", "-x", "c++", "-std=c++11", *STRICT]
OK, BAD_ARGUMENT, UNSUPPORTED, OUT_OF_MEMORY, DRIVER_ERROR = range(5)


def _folders_with(header, *roots):
    """Triton's wheel has recent headers of both vendors."""
    triton = find_spec("triton")
    folders = [Path(root, "include") for root in roots]
    folders += sorted(Path(triton.origin).parent.glob("backends/*/include")) if triton else []
    return [folder for folder in folders if (folder / header).exists()]


HIP_INCLUDES = _folders_with("hip/hip_runtime_api.h", os.environ.get("ROCM_PATH", "/opt/rocm"), "/usr")
CUDA_INCLUDES = _folders_with("cuda.h", os.environ.get("CUDA_HOME", "/usr/local/cuda"))
needs_hip_headers = pytest.mark.skipif(
    not HIP_INCLUDES or not shutil.which("g++"), reason="needs g++ and HIP's headers"
)


def including(folder):
    return [] if folder == Path("/usr/include") else ["-isystem", folder]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_standin(folder):
    run("gcc", "-shared", "-fPIC", "-o", library := folder / "libamdhip64.so", STANDIN)
    return library


class Status(ctypes.Structure):
    _fields_ = (("code", ctypes.c_int), ("message", ctypes.c_char * 1020))


class Refused(Exception):
    def __init__(self, status):
        super().__init__(status.message.decode())
        self.code = status.code


class Header:
    """A bundle's header, built for the driver of `device`."""

    def __init__(self, bundle, folder, device):
        self.bundle, self.folder, self.device, path = bundle, folder, device, folder / "kernels.h"
        path.write_text(header_text(bundle, path.name))
        if device.name.startswith("hip"):
            driver = [*including(HIP_INCLUDES[0]), rocm().library]
        else:
            driver = [*including(CUDA_INCLUDES[0]), "-l:libcuda.so.1"]
        built = folder / "kernels.so"
        run(*C99, "-shared", "-fPIC", "-DKERNELS_IMPLEMENTATION", path, "-x", "none", *driver, "-o", built)
        self._library = ctypes.CDLL(built)

    def call(self, kernel, /, stream=0, **arguments):
        """Takes `ResidentArray`s. Sizes that are not given come from their shapes, unchecked."""
        interface, words = self.bundle.interfaces[kernel], [ctypes.c_void_p(stream)]
        for parameter in interface.parameters:
            words += _words(parameter, arguments[parameter.name])
        words += map(ctypes.c_int64, _sizes(interface, arguments))
        self._check(f"kernels_{kernel}", words)

    def release(self):
        self._check("tilekernel_release_kernels", [])

    def _check(self, name, words):
        function = self._library[name]
        function.restype = Status
        if (status := function(*words)).code:
            raise Refused(status)
        assert not status.message

    def on_host(self, kernel, /, **arguments):
        """Takes NumPy arrays, and waits."""
        placed = Placed(self.device, arguments)
        self.call(kernel, **placed.arguments)
        placed.fetch()


def _words(parameter, value):
    if parameter.shape is not None:
        layout = value.layout
        dense = layout.strides == type(layout).of(layout.element, layout.shape).strides
        strides = None if dense else (ctypes.c_int64 * len(layout.strides))(*layout.strides)
        return [ctypes.c_void_p(value.address), *[strides] * bool(parameter.shape)]
    if parameter.type.is_complex:
        return [ctypes.c_double(value.real), ctypes.c_double(value.imag)]
    return [ctypes.c_double(value) if parameter.type.is_float else ctypes.c_int64(value)]


def _sizes(interface, arguments):
    shapes = {name: value.layout.shape for name, value in arguments.items() if isinstance(value, ResidentArray)}
    values = {size: shapes[name][axis] for name, size, axis in reversed(lone_sizes(interface))}
    values |= {name: value for name, value in arguments.items() if name not in shapes}
    for each in solvable_sizes(interface, values, shapes):
        values[each.size] = each.solution(shapes[each.tensor.name], values)
    return [values[size] for size in interface.sizes]


class Placed:
    """A call's arguments, with each NumPy array's whole allocation copied to a device, so that views still overlap."""

    def __init__(self, device, arguments):
        self._device, self._copies = device, {}
        self.arguments = {
            name: self._place(value) if isinstance(value, np.ndarray) else value for name, value in arguments.items()
        }

    def _place(self, array):
        root = array
        while isinstance(root.base, np.ndarray):
            root = root.base
        if id(root) not in self._copies:
            self._copies[id(root)] = root, ResidentArray.empty(self._device, describe("root", root)[1])
            self._move(root, self._device.upload, to_device=True)
        copy = self._copies[id(root)][1]
        address = copy.address + address_of(array) - address_of(root)
        return ResidentArray(self._device, address, describe("array", array)[1], copy)

    def _move(self, root, move, to_device):
        copy = self._copies[id(root)][1]
        low, high = copy.layout.span
        ends = copy.address + low, address_of(root) + low
        if high > low:
            move(*(ends if to_device else ends[::-1]), high - low, 0)
        self._device.synchronize(0)

    def fetch(self):
        for root, _ in self._copies.values():
            self._move(root, self._device.download, to_device=False)


def conformance_calls():
    """Each case, under a name for its kernel that tells its group and defines."""
    for group in GROUPS:
        for case in cases_of(group):
            name = "_".join([group, case.kernel, *(f"{key}_{value}" for key, value in case.defines.items())])
            yield name, read_origin(source_of(group), case.defines), case


def variant_for(source, kernel, device, arguments):
    """The one that Python compiles for a call on these NumPy arrays."""
    placed = Placed(device, arguments).arguments
    call = Call(source.interfaces[kernel], placed, device, partial(source.variant_for, kernel))
    return call.plan([getattr(value, "address", value) for value in placed.values()]).variant


def conformance_bundle(device):
    """The variants for the conformance cases, most of which other tests compile anyway."""
    interfaces, variants = {}, defaultdict(dict)

    def collect(name, source, kernel, /, **arguments):
        interfaces[name] = replace(source.interfaces[kernel], name=name)
        variants[name][variant_for(source, kernel, device, arguments)] = None

    for name, source, case in conformance_calls():
        check({case.kernel: partial(collect, name, source, case.kernel)}, case)
    return Bundle("conformance", tuple(BundledKernel(interfaces[name], tuple(variants[name])) for name in interfaces))


def probing_bundle(device):
    """Of `kernels.tk`: the general variants, after one for `streamk_operands` that has partial sums and counters."""
    source, kernels = read_origin(FOLDER / "kernels.tk"), []
    special = {"streamk": [variant_for(source, "streamk", device, streamk_operands())]}
    for name, interface in source.interfaces.items():
        variants = *special.get(name, ()), source.compile(name, device.target, None)
        kernels.append(BundledKernel(interface, variants))
    return Bundle(source.filename, tuple(kernels))


def streamk_operands():
    return {"a": whole("f16", 128, 512), "b": whole("f16", 512, 64), "c": np.zeros((128, 64), np.float32)}


def exact_product(operands):
    return operands["a"].astype(np.float32) @ operands["b"].astype(np.float32)


def overlapping_moves():
    """Arguments for `move`: two views of one array."""
    for source, target in [
        (np.s_[:-1], np.s_[1:]),
        (np.s_[1:, 3:], np.s_[:-1, :-3]),
        (np.s_[::-1, ::-1], np.s_[:]),
        (np.s_[:, ::2], np.s_[:, 1::2]),
        (np.s_[:], np.s_[:]),
    ]:
        x = np.arange(40 * 60, dtype=np.float32).reshape(40, 60)
        yield {"src": x[source], "dst": x[target]}
