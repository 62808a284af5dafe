/* AMD GPUs, through the HIP runtime. tilekernel's docs/rocm.md lists the reports behind each workaround here. */
#pragma once

#ifndef __HIP_PLATFORM_AMD__
#define __HIP_PLATFORM_AMD__ 1
#endif
#include <hip/hip_runtime_api.h>

#include "driver.h"

/* ROCm 6.2 is the first to load version 6 of the code object. Its kinds of memory have these numbers, which the
 * headers of ROCm 5 give to others. */
enum { TK_OLDEST_HIP = 60200000, TK_HIP_HOST = 1, TK_HIP_DEVICE = 2, TK_HIP_MANAGED = 3 };

static bool tk_hip(tilekernel_status *status, const char *what, hipError_t error) {
  if (error == hipSuccess) return true;
  (void)hipGetLastError(); /* or the next library to ask would take the failure for its own */
  return tk_fail(status, error == hipErrorOutOfMemory ? TILEKERNEL_OUT_OF_MEMORY : TILEKERNEL_DRIVER_ERROR,
                 "%s failed: %s (HIP error %d)", what, hipGetErrorString(error), (int)error);
}

#define TK_HIP(status, function, ...) tk_hip(status, #function, function(__VA_ARGS__))

/* Whether a call failed in a way that is an answer rather than an error. */
static bool tk_hip_answers(hipError_t error, hipError_t answer) {
  if (error == answer) (void)hipGetLastError();
  return error == answer;
}

static void *tk_plain_stream(void *stream) {
#ifdef HIP_API_PER_THREAD_DEFAULT_STREAM
  if (!stream) return hipStreamPerThread;
#endif
  return stream;
}

static bool tk_context_of(tilekernel_status *status, void *stream, tk_context *context) {
  if ((uintptr_t)stream <= (uintptr_t)hipStreamPerThread) {
    if (!TK_HIP(status, hipGetDevice, &context->index)) return false;
  } else if ((context->index = hipGetStreamDeviceId((hipStream_t)stream)) < 0) {
    return TK_REFUSE(status, "%p is not a HIP stream", stream);
  }
  context->id = (uint64_t)context->index, context->handle = NULL;
  return true;
}

static bool tk_enter(tilekernel_status *status, const tk_context *context, tk_context *before) {
  return TK_HIP(status, hipGetDevice, &before->index) &&
         (before->index == context->index || TK_HIP(status, hipSetDevice, context->index));
}

static void tk_leave(const tk_context *context, const tk_context *before) {
  if (before->index != context->index) (void)hipSetDevice(before->index);
}

static int tk_exchange_capture_mode(hipStreamCaptureMode mode) {
  (void)hipThreadExchangeStreamCaptureMode(&mode);
  return (int)mode;
}

static int tk_suspend_captures(void) { return tk_exchange_capture_mode(hipStreamCaptureModeRelaxed); }
static void tk_resume_captures(int mode) { tk_exchange_capture_mode((hipStreamCaptureMode)mode); }

static bool tk_describe(tilekernel_status *status, const tk_context *context, tk_description *description) {
  hipDeviceProp_t properties;
  const char *chip = properties.gcnArchName; /* features follow, as in "gfx942:sramecc+:xnack-" */
  char *stepping;
  int version = 0;
  if (!TK_HIP(status, hipRuntimeGetVersion, &version)) return false;
  if (version < TK_OLDEST_HIP)
    return tk_fail(status, TILEKERNEL_UNSUPPORTED, "this is ROCm %d.%d, and tilekernel needs ROCm 6.2 or later",
                   version / 10000000, version / 100000 % 100);
  if (!TK_HIP(status, hipGetDeviceProperties, &properties, context->index)) return false;
  snprintf(description->name, sizeof description->name, "hip:%d", context->index);
  snprintf(description->chip, sizeof description->chip, "%.*s", (int)(strcspn(chip, ":") % 64), chip);
  strcpy(description->target, description->chip);
  if ((stepping = strstr(description->target, "-strict"))) *stepping = 0;
  description->units = properties.multiProcessorCount;
  description->memory_bytes = properties.totalGlobalMem;
  description->reaches_pageable = properties.pageableMemoryAccess != 0;
  return true;
}

static bool tk_queue_of(tilekernel_status *status, void *stream, tk_queue *queue) {
  hipStreamCaptureStatus state = hipStreamCaptureStatusNone;
  unsigned long long capture = 0;
  bool is_default = (uintptr_t)stream < (uintptr_t)hipStreamPerThread; /* which no graph captures */
  if (!is_default && !TK_HIP(status, hipStreamGetCaptureInfo, (hipStream_t)stream, &state, &capture)) return false;
  if (state == hipStreamCaptureStatusInvalidated)
    return tk_fail(status, TILEKERNEL_DRIVER_ERROR, "an earlier error has spoiled this stream's capture");
  queue->stream = (uintptr_t)stream;
  queue->thread = stream == hipStreamPerThread ? tk_thread_number() : 0;
  queue->captured = state == hipStreamCaptureStatusActive;
  queue->capture = queue->captured ? capture : 0;
  return true;
}

static bool tk_memory_kind(tilekernel_status *status, const tk_context *context, uintptr_t address, int *kind,
                           int *owner) {
  hipPointerAttribute_t attributes;
  hipError_t error = hipPointerGetAttributes(&attributes, (void *)address);
  int type;
  *kind = TK_PAGEABLE;
  if (tk_hip_answers(error, hipErrorInvalidValue)) return true;
  if (!tk_hip(status, "hipPointerGetAttributes", error)) return false;
  memcpy(&type, &attributes, sizeof type); /* ROCm 6 renamed this field */
  *owner = attributes.device;
  if (attributes.isManaged || type == TK_HIP_MANAGED) {
    *kind = TK_MANAGED;
  } else if (type == TK_HIP_HOST && (uintptr_t)attributes.devicePointer == address) {
    *kind = TK_PINNED_HOST;
  } else if (type == TK_HIP_DEVICE) {
    /* Each flag of hipExtMallocWithFlags but the default may give memory on which float atomics are lost. */
    bool plain = attributes.allocationFlags == hipDeviceMallocDefault;
    *kind = attributes.device != context->index ? TK_PEER : plain ? TK_DEVICE_MEMORY : TK_FINE_GRAINED;
  }
  return true;
}

static bool tk_enable_peer(tilekernel_status *status, const tk_context *context, int peer, bool *possible) {
  hipError_t error;
  int can = 0;
  if (!TK_HIP(status, hipDeviceCanAccessPeer, &can, context->index, peer)) return false;
  if (!(*possible = can != 0)) return true;
  error = hipDeviceEnablePeerAccess(peer, 0);
  return tk_hip_answers(error, hipErrorPeerAccessAlreadyEnabled) || tk_hip(status, "hipDeviceEnablePeerAccess", error);
}

/* Never hipMallocAsync, whose memory can lose stores. */
static bool tk_allocate(tilekernel_status *status, size_t nbytes, uintptr_t *address) {
  void *memory = NULL;
  hipError_t error = hipMalloc(&memory, nbytes);
  *address = error == hipSuccess ? (uintptr_t)memory : 0;
  return tk_hip_answers(error, hipErrorOutOfMemory) || tk_hip(status, "hipMalloc", error);
}

static void tk_free(uintptr_t address) { (void)hipFree((void *)address); }

static bool tk_zero(tilekernel_status *status, uintptr_t address, size_t nbytes, void *stream) {
  return TK_HIP(status, hipMemsetAsync, (void *)address, 0, nbytes, (hipStream_t)stream);
}

static bool tk_zero_now(tilekernel_status *status, uintptr_t address, size_t nbytes) {
  hipStream_t stream;
  bool done;
  if (!TK_HIP(status, hipStreamCreateWithFlags, &stream, hipStreamNonBlocking)) return false;
  done = tk_zero(status, address, nbytes, stream) && TK_HIP(status, hipStreamSynchronize, stream);
  (void)hipStreamDestroy(stream);
  return done;
}

static bool tk_copy(tilekernel_status *status, uintptr_t to, uintptr_t from, size_t nbytes, void *stream) {
  return TK_HIP(status, hipMemcpyAsync, (void *)to, (void *)from, nbytes, hipMemcpyDefault, (hipStream_t)stream);
}

static bool tk_upload(tilekernel_status *status, uintptr_t to, const void *from, size_t nbytes, void *stream) {
  return TK_HIP(status, hipMemcpyAsync, (void *)to, from, nbytes, hipMemcpyHostToDevice, (hipStream_t)stream);
}

static bool tk_synchronize(tilekernel_status *status) {
  return tk_hip(status, "hipDeviceSynchronize", hipDeviceSynchronize());
}

static bool tk_load_module(tilekernel_status *status, const tk_description *gpu, const void *code, void **module) {
  hipModule_t loaded;
  if (TK_HIP(status, hipModuleLoadData, &loaded, code)) return *module = loaded, true;
  if (strcmp(gpu->chip, gpu->target))
    tk_say(status, "; %s is a %s: set HSA_DISABLE_GFX12_STRICT=1, and ROCm adapts code for %s to this chip", gpu->name,
           gpu->chip, gpu->target);
  return false;
}

static void tk_unload_module(void *module) { (void)hipModuleUnload((hipModule_t)module); }

static bool tk_load_function(tilekernel_status *status, void *module, const tk_launch *launch, void **function) {
  hipFunction_t found;
  if (!TK_HIP(status, hipModuleGetFunction, &found, (hipModule_t)module, launch->symbol)) return false;
  return *function = found, true;
}

static bool tk_encode_tensor_map(tilekernel_status *status, const tk_box_copy *copy, void *encoded) {
  (void)copy, (void)encoded;
  return tk_fail(status, TILEKERNEL_UNSUPPORTED, "HIP has no tensor maps");
}

/* A dispatch packet counts work-items in 32 bits, and HIP drops the bits above them without a word. */
static int64_t tk_most_groups(int block) { return (int64_t)UINT32_MAX / block; }

static bool tk_start_launch(tilekernel_status *status, const tk_launch *launch, void *function, unsigned groups,
                            tk_packed *arguments, void *stream) {
  void *extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, arguments->bytes, HIP_LAUNCH_PARAM_BUFFER_SIZE, &arguments->size,
                   HIP_LAUNCH_PARAM_END};
  return TK_HIP(status, hipModuleLaunchKernel, (hipFunction_t)function, groups, 1, 1, (unsigned)launch->block, 1, 1, 0,
                (hipStream_t)stream, NULL, extra);
}
