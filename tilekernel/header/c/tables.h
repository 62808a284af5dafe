/* The tables that describe a header's kernels. They hold the same records as a bundle does. */
#pragma once

#include <stddef.h>

#include "api.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || !defined(__SIZEOF_INT128__)
#error "tilekernel needs GCC or Clang, and a little-endian 64-bit host"
#endif

enum { TK_ALIGNMENT = 256, TK_MOST_AXES = 64, TK_TENSOR_MAP_BYTES = 128, TK_TENSOR_MAP_AXES = 5 };

/* Rows of one table. */
typedef struct {
  int first, count;
} tk_range;

#define TK_EACH(type, row, table, range)                                 \
  for (const type *row = (range).count ? (table) + (range).first : NULL, \
                  *row##_end = row ? row + (range).count : NULL;         \
       row != row##_end; row++)

enum {
  TK_CONSTANT, /* `left` is the value */
  TK_FACT,     /* `left` is its number among the call's facts */
  TK_POSITION, /* `left` is the number of an axis of a bounds check */
  TK_NONNEG,
  TK_ZERO,
  TK_BIT_LENGTH,
  TK_ADD, /* the first with two operands */
  TK_MUL,
  TK_DIV,
  TK_MOD,
  TK_MIN,
  TK_MAX,
  TK_AND,
  TK_OR,
  TK_XOR,
  TK_SHL,
  TK_SHR
};

/* A formula is the number of a node among those of its kernel, which share what their formulas have in common. */
typedef int tk_formula;

typedef struct {
  int op;
  tk_formula left, right;
} tk_node;

enum { TK_TENSOR, TK_SIZE, TK_INTEGER, TK_REAL, TK_COMPLEX };

/* What a float does with a number that is too large, and how it writes a NaN. */
enum { TK_IEEE, TK_SATURATING, TK_FINITE, TK_FINITE_UNSIGNED_ZERO };

typedef struct {
  int exponent_bits, mantissa_bits, style;
} tk_float_format;

/* A kernel's parameters are followed by its sizes.
 *
 * A call's facts start with one for each of these: the value of an integer, or the misalignment of a tensor. Then come
 * the number of compute units, whether a written tensor shares memory with another, and each tensor's `facts`. */
typedef struct {
  int kind;
  const char *name, *declaration;
  int bytes; /* of an element */
  bool written, atomic_target;
  tk_range shape; /* of `lists` */
  int facts;      /* where its kind of memory is, and after that its strides */
  int64_t low, high;
  tk_float_format format;
  int dense_axes; /* how many of a tensor's last axes must be dense, as it is packed or has a layout */
} tk_parameter;

typedef struct {
  tk_formula condition;
  const char *message;
} tk_requirement;

typedef struct {
  const char *name; /* NULL if the user did not write it */
  tk_formula extent;
  bool used;
} tk_axis;

/* `0 <= position < extent` must hold at every point of `axes` where none of `where` is negative. */
typedef struct {
  const char *subject;
  tk_formula position, extent;
  tk_range axes, where;
  tk_range witnesses[2]; /* for each end: it holds throughout a box of points if any of these is never negative there */
} tk_bounds_check;

typedef struct {
  int bytes, swizzle;
  tk_formula offset;
  tk_range extents, strides, box; /* of `lists` */
  tk_range window;                /* if it is one: the lower corner, the upper corner, and the steps */
} tk_tensor_map;

enum { TK_POINTER_ARGUMENT, TK_INDEX_ARGUMENT, TK_SCALAR_ARGUMENT, TK_TENSOR_MAP_ARGUMENT };

/* Buffers are numbered as the kernel's parameters and sizes are, and then one for each of the variant's steps. */
typedef struct {
  int kind, offset, bytes;
  int source; /* a buffer, a formula or a parameter */
  int tensor_map;
} tk_argument;

typedef struct {
  const char *symbol;
  tk_formula groups;
  int block, lds_bytes, cluster;
  bool early;
} tk_launch;

typedef struct {
  int tensor;
  tk_formula offset;
  tk_range extents, strides; /* of `lists` */
} tk_region;

typedef struct {
  tk_region read, written;
  bool in_step, may_copy;
} tk_snapshot;

enum { TK_SCRATCH, TK_ZEROED_SCRATCH, TK_SNAPSHOT, TK_ARGUMENT_TABLE, TK_LAUNCH };

typedef struct {
  int kind;
  int detail; /* a formula for the bytes of scratch, or a row of `snapshots` or `launches` */
  tk_range arguments;
  int argument_bytes;
} tk_step;

typedef struct {
  const char *target;
  const uint64_t *code;
  tk_range guards; /* of `lists` */
  tk_formula penalty;
  tk_range steps;
} tk_variant;

typedef struct {
  const char *name, *targets;
  int fact_count;
  tk_range nodes, parameters, requirements, bounds, variants;
} tk_kernel;

typedef struct {
  int kernel_count, variant_count, launch_count;
  const tk_kernel *kernels;
  const tk_node *nodes;
  const int *lists;
  const tk_parameter *parameters;
  const tk_requirement *requirements;
  const tk_bounds_check *bounds;
  const tk_axis *axes;
  const tk_variant *variants;
  const tk_step *steps;
  const tk_snapshot *snapshots;
  const tk_launch *launches;
  const tk_argument *arguments;
  const tk_tensor_map *maps;
} tk_tables;

/* What the caller passed for a parameter or a size. */
typedef struct {
  const void *pointer;
  const int64_t *strides;
  int64_t integer;
  double parts[2];
} tk_value;
