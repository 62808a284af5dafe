"""The element types of the language."""

from enum import Enum
from typing import Any, TypeVar

import ml_dtypes
import numpy as np

from tilekernel.core.index import Index

_Count = TypeVar("_Count", int, Index)


class Element(Enum):
    """`Element("f16")` looks one up by its `.tk` name."""

    kind: str
    dtype: np.dtype[Any]
    bits: int

    BOOL = "bool", "bool", np.bool_
    I8 = "i8", "signed", np.int8
    U8 = "u8", "unsigned", np.uint8
    I16 = "i16", "signed", np.int16
    U16 = "u16", "unsigned", np.uint16
    I32 = "i32", "signed", np.int32
    U32 = "u32", "unsigned", np.uint32
    I64 = "i64", "signed", np.int64
    U64 = "u64", "unsigned", np.uint64
    F16 = "f16", "float", np.float16
    BF16 = "bf16", "float", ml_dtypes.bfloat16
    F32 = "f32", "float", np.float32
    F64 = "f64", "float", np.float64
    F8E4M3FN = "f8e4m3fn", "float", ml_dtypes.float8_e4m3fn
    F8E5M2 = "f8e5m2", "float", ml_dtypes.float8_e5m2
    F8E4M3FNUZ = "f8e4m3fnuz", "float", ml_dtypes.float8_e4m3fnuz
    F8E5M2FNUZ = "f8e5m2fnuz", "float", ml_dtypes.float8_e5m2fnuz
    C64 = "c64", "complex", np.complex64
    C128 = "c128", "complex", np.complex128
    F8E8M0FNU = "f8e8m0fnu", "float", ml_dtypes.float8_e8m0fnu
    F4E2M1FN = "f4e2m1fn", "float", ml_dtypes.float4_e2m1fn, 4
    I4 = "i4", "signed", ml_dtypes.int4, 4
    U4 = "u4", "unsigned", ml_dtypes.uint4, 4

    def __new__(cls, name: str, kind: str = "", scalar: Any = None, bits: int = 0) -> "Element":
        member = object.__new__(cls)
        member._value_ = name
        member.kind = kind
        member.dtype = np.dtype(scalar)
        member.bits = bits or 8 * member.dtype.itemsize
        return member

    def __str__(self) -> str:
        return str(self.value)

    def nbytes(self, count: _Count) -> _Count:
        """The bytes that hold `count` packed elements."""
        return (count * self.bits + 7) // 8 if self.bits % 8 else count * (self.bits // 8)

    def count_in(self, nbytes: _Count) -> _Count:
        """How many whole elements fit in `nbytes`."""
        return nbytes * 8 // self.bits if self.bits % 8 else nbytes // (self.bits // 8)

    @property
    def whole_bytes(self) -> int:
        """The bytes of one element, for code that gives each element an address. A narrower one has none."""
        if self.bits % 8:
            raise ValueError(f"an element of {self} has no address of its own")
        return self.bits // 8

    @property
    def integers(self) -> range:
        """The values of an integer type, or of `bool`."""
        low = -(1 << self.bits - 1) if self.is_signed else 0
        return range(2) if self is Element.BOOL else range(low, low + (1 << self.bits))

    @property
    def part(self) -> "Element":
        """The type of a complex number's two parts. A real type is its own."""
        return Element(f"f{self.bits // 2}") if self.is_complex else self

    @property
    def is_integer(self) -> bool:
        return self.kind in ("signed", "unsigned")

    @property
    def is_signed(self) -> bool:
        return self.kind == "signed"

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_fp8(self) -> bool:
        """Whether it is one of the four types of 8-bit data. The scale `f8e8m0fnu` is none."""
        return self.is_float and self.bits == 8 and not self.is_narrow

    @property
    def is_packed(self) -> bool:
        """Whether a tensor holds two to a byte. `dtype` holds one."""
        return self.bits < 8

    @property
    def is_narrow(self) -> bool:
        """Whether it is only stored and converted, so that the passes see a byte in its place."""
        return self.is_packed or self is Element.F8E8M0FNU

    @property
    def is_complex(self) -> bool:
        return self.kind == "complex"
