/* Rounds a scalar argument as a store does. It works on bits, so no compiler option or rounding mode changes it. */
#pragma once

#include "formulas.h"

static uint64_t tk_encode_float(double value, tk_float_format format) {
  const int width = format.exponent_bits + format.mantissa_bits;
  const int bias = (1 << (format.exponent_bits - 1)) - (format.style != TK_FINITE_UNSIGNED_ZERO);
  const uint64_t one = 1, ones = (one << width) - 1, infinity = ones >> format.mantissa_bits << format.mantissa_bits;
  uint64_t bits, sign, mantissa, largest, rounded, rest, half;
  int exponent, dropped;
  memcpy(&bits, &value, sizeof bits);
  if (format.mantissa_bits == 52) return bits;
  sign = bits >> 63 << width, exponent = (int)(bits >> 52 & 0x7ff), mantissa = bits & ((one << 52) - 1);

  if (exponent == 0x7ff && mantissa) {
    if (format.style == TK_FINITE_UNSIGNED_ZERO) return one << width;
    return sign | (format.style == TK_FINITE ? ones : infinity | one << (format.mantissa_bits - 1));
  }

  /* The leading one is added to the exponent's field, as a carry out of the mantissa is. */
  exponent += bias - 1023, mantissa |= one << 52;
  dropped = (int)tk_min(52 - format.mantissa_bits + tk_max(1 - exponent, 0), 54);
  rounded = ((uint64_t)tk_max(exponent - 1, 0) << format.mantissa_bits) + (mantissa >> dropped);
  rest = mantissa & ((one << dropped) - 1), half = one << (dropped - 1);
  rounded += rest > half || (rest == half && (rounded & 1));

  switch (format.style) {
    case TK_IEEE: largest = infinity; break;
    case TK_SATURATING: largest = infinity - 1; break;
    case TK_FINITE: largest = ones - 1; break;
    default: largest = ones, sign = rounded ? sign : 0;
  }
  return sign | (rounded < largest ? rounded : largest);
}
