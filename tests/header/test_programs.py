"""Programs that use headers as `tkc compile` writes them, linked with the stand-in for HIP."""

import inspect
import os
import re
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from typing import get_args

import pytest

from header import kit
from tilekernel.cli import main
from tilekernel.core.errors import Error
from tilekernel.core.records import Argument, Interface, Region, Step
from tilekernel.header import header_text, tables
from tilekernel.runtime.bundle import Bundle, BundledKernel

pytestmark = kit.needs_hip_headers
needs_fortran = pytest.mark.skipif(not shutil.which("gfortran"), reason="needs gfortran")

SHIFT = """kernel shift(src: f32[N], by: i32, out dst: f32[M]) {
  reorder dst[i] = src[i + by]
}"""
LONG = "k" * 150
HOSTILE = f"""kernel int(errno: f32[NULL], errno_strides: i32, _: f32, __LINE_: i8, stream: f32, ERRNO: f32,
                        c_ptr: f32, tk_1: f32, out class: f32[NULL]) {{
  require NULL * __LINE_ % 5 == 0
  copy class = errno
}}
kernel Int(out {LONG}: f32[]) {{ copy {LONG} = 1 }}
kernel {LONG}(out x: f32[]) {{ copy x = 2 }}
"""
ODD_FOLDER, ODD_NAME = 'a*/"b', "*\\??=%s%n\n#error é.tk"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    (folder / ODD_FOLDER).mkdir(parents=True)
    (folder / "shift.tk").write_text(SHIFT)
    (odd := folder / ODD_FOLDER / ODD_NAME).write_text(HOSTILE)
    for source, targets, name in [(folder / "shift.tk", "gfx942,gfx1250,sm_90", "first.h"), (odd, "gfx942", "2 nd*.h")]:
        assert main(["compile", str(source), "--target", targets, "--no-family", "-o", str(folder / name)]) == 0
    assert main(["compile", str(odd), "-o", str(folder / "2 nd*.f90")]) == 0
    kit.build_standin(folder)
    return folder


def build(folder, compiler, *sources):
    options = "-I", folder, *kit.including(kit.HIP_INCLUDES[0]), "-o", folder / "program"
    kit.run(*compiler, *options, *sources, "-x", "none", folder / "libamdhip64.so", "-pthread")
    return folder / "program"


def written(folder, **texts):
    for name, text in texts.items():
        (folder / f"{name}.c").write_text(text)
    return [folder / f"{name}.c" for name in texts]


CALLER = r"""
#define __HIP_PLATFORM_AMD__
#include <errno.h>
#include <stdio.h>
#include <hip/hip_runtime_api.h>
#define N 5
#define src 6
#include "first.h"
#include "2 nd*.h"
#include "first.h"
int main(void) {
  float *x = NULL;
  if (hipMalloc((void **)&x, 400)) return 1;
  printf("[%s]\n", first_shift(NULL, x, NULL, 1, x + 50, NULL, 9, 8).message);
  printf("[%s]\n", kernels_2_nd_int(NULL, x, NULL, 0, 0, 1, 0, 0, 0, 0, x + 50, NULL, 10).message);
  printf("[%s]\n", kernels_2_nd_int(NULL, x, NULL, 0, 0, 1, 0, 0, 0, 0, x + 50, NULL, 11).message);
  return tilekernel_release_first().code;
}
"""
BOTH = """
#include "first.h"
#define FIRST_IMPLEMENTATION
#define KERNELS_2_ND_IMPLEMENTATION
#include "first.h"
#include "2 nd*.h"
#include "first.h"
"""


@pytest.fixture(scope="module")
def program(folder):
    """In C++, with its definitions in C."""
    caller, both = written(folder, caller=CALLER, both=BOTH)
    kit.run(*kit.C99, "-I", folder, *kit.including(kit.HIP_INCLUDES[0]), "-c", both, "-o", folder / "both.o")
    return shutil.copy(build(folder, kit.CXX, caller, "-x", "none", folder / "both.o"), folder / "caller")


def test_two_headers_in_two_files_keep_names_and_text_as_they_are(folder, program):
    said = kit.run(program)
    assert said.startswith(f"[]\n[]\n[{folder / ODD_FOLDER / ODD_NAME}:3:")
    assert said.endswith(", with __LINE_ = 1, NULL = 11]\n")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"STANDIN_VERSION": "60140093"}, "this is ROCm 6.1, and tilekernel needs ROCm 6.2 or later"),
        ({"STANDIN_CHIP": "gfx1250-strict"}, "hip:0 is a gfx1250-strict: set HSA_DISABLE_GFX12_STRICT=1"),
        ({"STANDIN_CHIP": "gfx90a"}, "holds shift for gfx942, gfx1250, and none of it serves this call on hip:0"),
    ],
)
def test_a_gpu_that_cannot_run_it_is_named(program, setting, message):
    assert message in kit.run(program, env=os.environ | setting).splitlines()[0]


def test_it_compiles_for_each_driver_with_each_of_their_headers(folder):
    for driver, folders in (([], kit.HIP_INCLUDES), (["-DTILEKERNEL_CUDA"], kit.CUDA_INCLUDES)):
        for compiler in (kit.C99, kit.CXX):
            for each in folders:
                options = *driver, *kit.including(each), "-DFIRST_IMPLEMENTATION", "-fsyntax-only"
                kit.run(*compiler, *options, folder / "first.h")


def test_definitions_for_two_drivers_in_one_file_are_refused(folder):
    command = [*kit.C99, "-DTILEKERNEL_CUDA", "-M", "-MG", *written(folder, both=BOTH)]
    assert "need a file each for their definitions" in subprocess.run(command, capture_output=True, text=True).stderr


def test_trusted_pointers_go_to_the_launch_unchecked(folder):
    text = """
    #define FIRST_IMPLEMENTATION
    #include "first.h"
    static float x[20];
    int main(void) { return puts(first_shift(NULL, x, NULL, 1, x + 10, NULL, 9, 8).message) < 0; }
    """
    built = build(folder, [*kit.C99, "-DTILEKERNEL_TRUST_POINTERS", "-DTILEKERNEL_QUIET"], *written(folder, trust=text))
    assert kit.run(built).startswith("hipModuleLaunchKernel failed: a pointer argument is in no allocation")


def test_the_tables_know_every_field_of_a_step():
    """One that `tilekernel/header/tables.py` did not would be dropped in silence."""
    read = set(re.findall(r"\w\.(\w+)", inspect.getsource(tables)))
    for record in (*get_args(Step), *get_args(Argument), Region):
        assert {field.name for field in fields(record)} <= read


def test_threads_do_not_race(folder):
    kit.run(build(folder, [*kit.C99, "-g", "-fsanitize=thread"], kit.FOLDER / "threads.c"))


@pytest.mark.parametrize(("filename", "kernel"), [("static.h", "cast"), ("tk.h", "run"), ("pthread.h", "mutex_lock")])
def test_a_function_never_takes_a_name_that_is_in_use(filename, kernel):
    interface = Interface(kernel, (), (), (), ())
    with pytest.raises(Error, match="a name that is taken: rename the header"):
        header_text(Bundle("k.tk", (BundledKernel(interface, ()),)), filename)


@needs_fortran
def test_fortran_takes_any_names(folder):
    kit.run("gfortran", "-std=f2018", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "2 nd*.f90", cwd=folder)
    text = (folder / "2 nd*.f90").read_text()
    assert "(stream, errno, errno_strides, errno_strides_2, x_, x__LINE_, stream_2, ERRNO_2, c_ptr_2," in text
    assert 'bind(c, name="kernels_2_nd_Int")' in text and "function kernels_2_nd_Int_2 &" in text


@needs_fortran
@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_the_example_builds_with_cmake_and_runs(folder, tmp_path):
    settings = {
        "TKC": Path(sys.executable).with_name("tkc"),
        "KERNEL_TARGETS": "gfx942",
        "KERNEL_OPTIONS": "--no-family",
        "HIP_INCLUDE_DIR": kit.HIP_INCLUDES[0],
        "HIP_LIBRARY": folder / "libamdhip64.so",
    }
    example = kit.FOLDER.parents[1] / "examples" / "cmake"
    kit.run("cmake", "-S", example, "-B", tmp_path, *(f"-D{name}={value}" for name, value in settings.items()))
    kit.run("cmake", "--build", tmp_path)
    overlap = "dst is written, but its elements overlap each other: shape (32, 48), strides (47, 1)"
    assert kit.run(tmp_path / "from_cxx").endswith(f"A bad call: {overlap}\n")
    assert kit.run(tmp_path / "from_fortran").endswith("the size M must be an integer from 0 to 2^63 - 1, not -48\n")
