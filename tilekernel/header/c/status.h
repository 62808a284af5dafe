/* Errors. A function that can fail returns false once it has filled in the status. */
#pragma once

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api.h"

/* Adds to the message, as far as it has room. */
__attribute__((format(printf, 2, 0))) static void tk_vsay(tilekernel_status *status, const char *format, va_list rest) {
  size_t used = strlen(status->message);
  vsnprintf(status->message + used, sizeof status->message - used, format, rest);
}

__attribute__((format(printf, 2, 3))) static void tk_say(tilekernel_status *status, const char *format, ...) {
  va_list rest;
  va_start(rest, format);
  tk_vsay(status, format, rest);
  va_end(rest);
}

__attribute__((format(printf, 3, 4))) static bool tk_fail(tilekernel_status *status, int code, const char *format,
                                                          ...) {
  va_list rest;
  status->code = code;
  status->message[0] = 0;
  va_start(rest, format);
  tk_vsay(status, format, rest);
  va_end(rest);
  return false;
}

#define TK_REFUSE(status, ...) tk_fail(status, TILEKERNEL_BAD_ARGUMENT, __VA_ARGS__)

static void *tk_zeros(tilekernel_status *status, size_t count, size_t size) {
  void *memory = calloc(count ? count : 1, size);
  if (!memory) tk_fail(status, TILEKERNEL_OUT_OF_MEMORY, "the host is out of memory");
  return memory;
}

/* An array of zeros for `free` to take back, or NULL. */
#define TK_NEW(status, type, count) ((type *)tk_zeros(status, (size_t)(count), sizeof(type)))
