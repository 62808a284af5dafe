/* The small interface behind which HIP and CUDA stand. Streams, modules and functions are the driver's handles. */
#pragma once

#include "status.h"
#include "tables.h"

enum { TK_PAGEABLE = -1, TK_DEVICE_MEMORY, TK_FINE_GRAINED, TK_PINNED_HOST, TK_MANAGED, TK_PEER };

/* A HIP device or a CUDA context. */
typedef struct {
  uint64_t id;
  void *handle;
  int index;
} tk_context;

typedef struct {
  char name[24];   /* "hip:0" */
  char chip[64];   /* as the driver calls it */
  char target[64]; /* as tkc does */
  int units;
  size_t memory_bytes;
  bool reaches_pageable; /* memory from `malloc`, as an APU can */
} tk_description;

/* Equal for the work that runs in order: that of one stream, or what one graph captures of it. */
typedef struct {
  uint64_t stream, thread, capture;
  bool captured;
} tk_queue;

/* Unlike a `pthread_t`, it is never used again. */
static uint64_t tk_thread_number(void) {
  static uint64_t threads;
  static __thread uint64_t number;
  if (!number) number = __atomic_add_fetch(&threads, 1, __ATOMIC_RELAXED);
  return number;
}

/* In bytes, the innermost axis first. */
typedef struct {
  uintptr_t address;
  int rank, bytes, swizzle;
  uint64_t extents[TK_TENSOR_MAP_AXES], strides[TK_TENSOR_MAP_AXES];
  uint32_t box[TK_TENSOR_MAP_AXES], steps[TK_TENSOR_MAP_AXES];
  bool is_window; /* then `box` is channels and pixels, and the corners are for the axes between the first and last */
  int lower[TK_TENSOR_MAP_AXES], upper[TK_TENSOR_MAP_AXES];
} tk_box_copy;

/* A launch's arguments, in the two forms that drivers take. */
typedef struct {
  char *bytes;
  size_t size;
  void **pointers;
} tk_packed;

/* A null stream may be built to mean the thread's own. */
static void *tk_plain_stream(void *stream);
static bool tk_context_of(tilekernel_status *status, void *stream, tk_context *context);

/* Makes a context current, until `tk_leave` is given what this left in `before`. The rest work in the current one. */
static bool tk_enter(tilekernel_status *status, const tk_context *context, tk_context *before);
static void tk_leave(const tk_context *context, const tk_context *before);

/* In between, this thread may allocate, free and wait while a graph is being captured, which would else be spoiled. */
static int tk_suspend_captures(void);
static void tk_resume_captures(int mode);

static bool tk_describe(tilekernel_status *status, const tk_context *context, tk_description *description);
static bool tk_queue_of(tilekernel_status *status, void *stream, tk_queue *queue);
static bool tk_memory_kind(tilekernel_status *status, const tk_context *context, uintptr_t address, int *kind,
                           int *owner);
static bool tk_enable_peer(tilekernel_status *status, const tk_context *context, int peer, bool *possible);

/* `address` is 0 if there is no room. */
static bool tk_allocate(tilekernel_status *status, size_t nbytes, uintptr_t *address);
/* Waits for every stream first. */
static void tk_free(uintptr_t address);
static bool tk_zero(tilekernel_status *status, uintptr_t address, size_t nbytes, void *stream);
/* On a stream of its own, for which it waits. */
static bool tk_zero_now(tilekernel_status *status, uintptr_t address, size_t nbytes);
static bool tk_copy(tilekernel_status *status, uintptr_t to, uintptr_t from, size_t nbytes, void *stream);
/* The host's bytes are read before it returns. */
static bool tk_upload(tilekernel_status *status, uintptr_t to, const void *from, size_t nbytes, void *stream);
static bool tk_synchronize(tilekernel_status *status);

static bool tk_load_module(tilekernel_status *status, const tk_description *gpu, const void *code, void **module);
static void tk_unload_module(void *module);
static bool tk_load_function(tilekernel_status *status, void *module, const tk_launch *launch, void **function);
static bool tk_encode_tensor_map(tilekernel_status *status, const tk_box_copy *copy, void *encoded);
static int64_t tk_most_groups(int block);
static bool tk_start_launch(tilekernel_status *status, const tk_launch *launch, void *function, unsigned groups,
                            tk_packed *arguments, void *stream);
