/* NVIDIA GPUs, through the CUDA driver. */
#pragma once

#include <cuda.h>

#include "driver.h"

#if CUDA_VERSION < 12000
#error "tilekernel needs the headers of CUDA 12 or later"
#endif

enum { TK_LDS_WITHOUT_ASKING = 48 * 1024, TK_PORTABLE_CLUSTER = 8 };

static bool tk_cuda(tilekernel_status *status, const char *what, CUresult error) {
  const char *text = NULL;
  if (error == CUDA_SUCCESS) return true;
  cuGetErrorString(error, &text);
  return tk_fail(status, error == CUDA_ERROR_OUT_OF_MEMORY ? TILEKERNEL_OUT_OF_MEMORY : TILEKERNEL_DRIVER_ERROR,
                 "%s failed: %s (CUDA error %d)", what, text ? text : "unknown error", (int)error);
}

#define TK_CUDA(status, function, ...) tk_cuda(status, #function, function(__VA_ARGS__))

static void *tk_plain_stream(void *stream) {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
  if (!stream) return CU_STREAM_PER_THREAD;
#endif
  return stream;
}

static bool tk_primary_context(tilekernel_status *status, int index, CUcontext *handle) {
  CUdevice device;
  return TK_CUDA(status, cuDeviceGet, &device, index) && TK_CUDA(status, cuDevicePrimaryCtxRetain, handle, device);
}

static bool tk_context_of(tilekernel_status *status, void *stream, tk_context *context) {
  CUcontext handle = NULL;
  unsigned long long id;
  if ((uintptr_t)stream > (uintptr_t)CU_STREAM_PER_THREAD) {
    if (!TK_CUDA(status, cuStreamGetCtx, (CUstream)stream, &handle)) return false;
  } else if (cuCtxGetCurrent(&handle) != CUDA_SUCCESS || !handle) {
    /* A thread that has chosen no GPU gets the first, as it does from the CUDA runtime. */
    if (!TK_CUDA(status, cuInit, 0) || !tk_primary_context(status, 0, &handle)) return false;
    if (!TK_CUDA(status, cuCtxSetCurrent, handle)) return false;
  }
  if (!TK_CUDA(status, cuCtxGetId, handle, &id)) return false;
  context->id = id, context->handle = handle, context->index = 0;
  return true;
}

static bool tk_enter(tilekernel_status *status, const tk_context *context, tk_context *before) {
  CUcontext current;
  unsigned long long id;
  if (!TK_CUDA(status, cuCtxGetId, (CUcontext)context->handle, &id)) return false;
  if (id != context->id) return tk_fail(status, TILEKERNEL_DRIVER_ERROR, "the CUDA context has been reset");
  if (!TK_CUDA(status, cuCtxGetCurrent, &current)) return false;
  before->handle = current;
  return current == context->handle || TK_CUDA(status, cuCtxPushCurrent, (CUcontext)context->handle);
}

static void tk_leave(const tk_context *context, const tk_context *before) {
  CUcontext left;
  if (before->handle != context->handle) cuCtxPopCurrent(&left);
}

static int tk_exchange_capture_mode(CUstreamCaptureMode mode) {
  cuThreadExchangeStreamCaptureMode(&mode);
  return (int)mode;
}

static int tk_suspend_captures(void) { return tk_exchange_capture_mode(CU_STREAM_CAPTURE_MODE_RELAXED); }
static void tk_resume_captures(int mode) { tk_exchange_capture_mode((CUstreamCaptureMode)mode); }

static bool tk_describe(tilekernel_status *status, const tk_context *context, tk_description *description) {
  CUdevice device;
  int high, low, pageable;
  (void)context;
  if (!TK_CUDA(status, cuCtxGetDevice, &device) ||
      !TK_CUDA(status, cuDeviceGetAttribute, &high, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device) ||
      !TK_CUDA(status, cuDeviceGetAttribute, &low, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device) ||
      !TK_CUDA(status, cuDeviceGetAttribute, &description->units, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device) ||
      !TK_CUDA(status, cuDeviceGetAttribute, &pageable, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, device) ||
      !TK_CUDA(status, cuDeviceTotalMem, &description->memory_bytes, device))
    return false;
  snprintf(description->name, sizeof description->name, "cuda:%d", (int)device);
  snprintf(description->chip, sizeof description->chip, "sm_%d%d", high, low);
  strcpy(description->target, description->chip);
  description->reaches_pageable = pageable != 0;
  return true;
}

static bool tk_queue_of(tilekernel_status *status, void *stream, tk_queue *queue) {
  CUstreamCaptureStatus state = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t capture = 0;
  unsigned long long id = (uintptr_t)stream;
#if CUDA_VERSION >= 13000
  if (!TK_CUDA(status, cuStreamGetCaptureInfo, (CUstream)stream, &state, &capture, NULL, NULL, NULL, NULL))
    return false;
#else
  if (!TK_CUDA(status, cuStreamGetCaptureInfo, (CUstream)stream, &state, &capture, NULL, NULL, NULL)) return false;
#endif
  if (state == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
    return tk_fail(status, TILEKERNEL_DRIVER_ERROR, "an earlier error has spoiled this stream's capture");
  queue->captured = state == CU_STREAM_CAPTURE_STATUS_ACTIVE;
  /* A stream's number is never used again, and differs between threads' own. Asking for it would spoil a capture. */
  if (!queue->captured && !TK_CUDA(status, cuStreamGetId, (CUstream)stream, &id)) return false;
  queue->stream = id;
  queue->thread = queue->captured && stream == CU_STREAM_PER_THREAD ? tk_thread_number() : 0;
  queue->capture = queue->captured ? capture : 0;
  return true;
}

static bool tk_memory_kind(tilekernel_status *status, const tk_context *context, uintptr_t address, int *kind,
                           int *owner) {
  CUpointer_attribute queries[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_POINTER};
  unsigned type = 0, managed = 0;
  CUdeviceptr mapped = 0;
  CUdevice device;
  void *answers[] = {&type, &managed, owner, &mapped};
  (void)context;
  if (!TK_CUDA(status, cuPointerGetAttributes, 4, queries, answers, address)) return false;
  if (!TK_CUDA(status, cuCtxGetDevice, &device)) return false;
  if (!type) {
    *kind = TK_PAGEABLE;
  } else if (managed) {
    *kind = TK_MANAGED;
  } else if (type == CU_MEMORYTYPE_HOST) {
    *kind = mapped == address ? TK_PINNED_HOST : TK_PAGEABLE;
  } else {
    *kind = *owner == (int)device ? TK_DEVICE_MEMORY : TK_PEER;
  }
  return true;
}

static bool tk_enable_peer(tilekernel_status *status, const tk_context *context, int peer, bool *possible) {
  CUdevice device, other;
  CUcontext owner;
  CUresult error;
  int can = 0;
  (void)context;
  if (!TK_CUDA(status, cuCtxGetDevice, &device) || !TK_CUDA(status, cuDeviceGet, &other, peer)) return false;
  if (!TK_CUDA(status, cuDeviceCanAccessPeer, &can, device, other)) return false;
  if (!(*possible = can != 0)) return true;
  if (!tk_primary_context(status, peer, &owner)) return false;
  error = cuCtxEnablePeerAccess(owner, 0);
  return error == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED || tk_cuda(status, "cuCtxEnablePeerAccess", error);
}

static bool tk_allocate(tilekernel_status *status, size_t nbytes, uintptr_t *address) {
  CUdeviceptr memory = 0;
  CUresult error = cuMemAlloc(&memory, nbytes);
  *address = error == CUDA_SUCCESS ? (uintptr_t)memory : 0;
  return error == CUDA_ERROR_OUT_OF_MEMORY || tk_cuda(status, "cuMemAlloc", error);
}

static void tk_free(uintptr_t address) { cuMemFree(address); }

static bool tk_zero(tilekernel_status *status, uintptr_t address, size_t nbytes, void *stream) {
  return TK_CUDA(status, cuMemsetD8Async, address, 0, nbytes, (CUstream)stream);
}

static bool tk_zero_now(tilekernel_status *status, uintptr_t address, size_t nbytes) {
  CUstream stream;
  bool done;
  if (!TK_CUDA(status, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING)) return false;
  done = tk_zero(status, address, nbytes, stream) && TK_CUDA(status, cuStreamSynchronize, stream);
  cuStreamDestroy(stream);
  return done;
}

static bool tk_copy(tilekernel_status *status, uintptr_t to, uintptr_t from, size_t nbytes, void *stream) {
  return TK_CUDA(status, cuMemcpyAsync, to, from, nbytes, (CUstream)stream);
}

static bool tk_upload(tilekernel_status *status, uintptr_t to, const void *from, size_t nbytes, void *stream) {
  return TK_CUDA(status, cuMemcpyHtoDAsync, to, from, nbytes, (CUstream)stream);
}

static bool tk_synchronize(tilekernel_status *status) {
  return tk_cuda(status, "cuCtxSynchronize", cuCtxSynchronize());
}

static bool tk_load_module(tilekernel_status *status, const tk_description *gpu, const void *code, void **module) {
  char report[512] = "";
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void *values[] = {report, (void *)(sizeof report - 1)};
  CUmodule loaded;
  if (TK_CUDA(status, cuModuleLoadDataEx, &loaded, code, 2, options, values)) return *module = loaded, true;
  if (*report) tk_say(status, "; the driver of %s says: %s", gpu->name, report);
  return false;
}

static void tk_unload_module(void *module) { cuModuleUnload((CUmodule)module); }

static bool tk_load_function(tilekernel_status *status, void *module, const tk_launch *launch, void **function) {
  CUfunction found;
  if (!TK_CUDA(status, cuModuleGetFunction, &found, (CUmodule)module, launch->symbol)) return false;
  if (launch->lds_bytes > TK_LDS_WITHOUT_ASKING &&
      !TK_CUDA(status, cuFuncSetAttribute, found, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, launch->lds_bytes))
    return false;
  if (launch->cluster > TK_PORTABLE_CLUSTER &&
      !TK_CUDA(status, cuFuncSetAttribute, found, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1))
    return false;
  return *function = found, true;
}

static bool tk_encode_tensor_map(tilekernel_status *status, const tk_box_copy *copy, void *encoded) {
  CUtensorMap map __attribute__((aligned(128)));
  CUtensorMapDataType type = copy->bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                             : copy->bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                             : copy->bytes == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                                                : CU_TENSOR_MAP_DATA_TYPE_UINT64;
  CUtensorMapSwizzle swizzle = copy->swizzle == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                               : copy->swizzle == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                               : copy->swizzle == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                                     : CU_TENSOR_MAP_SWIZZLE_NONE;
  bool done = copy->is_window
                  ? TK_CUDA(status, cuTensorMapEncodeIm2col, &map, type, (cuuint32_t)copy->rank, (void *)copy->address,
                            copy->extents, copy->strides + 1, copy->lower, copy->upper, copy->box[0], copy->box[1],
                            copy->steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
                  : TK_CUDA(status, cuTensorMapEncodeTiled, &map, type, (cuuint32_t)copy->rank, (void *)copy->address,
                            copy->extents, copy->strides + 1, copy->box, copy->steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                            swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (done) memcpy(encoded, &map, TK_TENSOR_MAP_BYTES);
  return done;
}

static int64_t tk_most_groups(int block) { return (void)block, INT32_MAX; }

/* Passes a pointer to each argument, as the driver alone knows where it pads before a tensor map. */
static bool tk_start_launch(tilekernel_status *status, const tk_launch *launch, void *function, unsigned groups,
                            tk_packed *arguments, void *stream) {
  CUlaunchAttribute attributes[2], *next = attributes;
  CUlaunchConfig config;
  memset(attributes, 0, sizeof attributes);
  memset(&config, 0, sizeof config);
  if (launch->cluster > 1) {
    next->id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    next->value.clusterDim.x = (unsigned)launch->cluster;
    next->value.clusterDim.y = next->value.clusterDim.z = 1;
    next++;
  }
  if (launch->early) {
    next->id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    next->value.programmaticStreamSerializationAllowed = 1;
    next++;
  }
  config.gridDimX = groups, config.blockDimX = (unsigned)launch->block;
  config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1;
  config.sharedMemBytes = (unsigned)launch->lds_bytes, config.hStream = (CUstream)stream;
  config.attrs = attributes, config.numAttrs = (unsigned)(next - attributes);
  return TK_CUDA(status, cuLaunchKernelEx, &config, (CUfunction)function, arguments->pointers, NULL);
}
