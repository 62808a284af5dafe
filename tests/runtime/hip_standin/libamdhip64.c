/* A stand-in for the HIP runtime, with two devices. It is stricter than the real one: every launch is checked against
 * the metadata in its code object, and every address against the live allocations. The test supplies memory and
 * execution through standin_connect. It has the faults of docs/rocm.md, and none of the calls that those rule out. */
#include <elf.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK, INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONFIGURATION = 9, NO_DEVICE = 100, INVALID_DEVICE, INVALID_IMAGE = 200,
       NO_BINARY_FOR_GPU = 209, INVALID_HANDLE = 400, NOT_FOUND = 500, PEER_ALREADY_ENABLED = 704, LAUNCH_FAILURE = 719,
       CAPTURE_UNSUPPORTED = 900, RELAXED_CAPTURE = 2 };
enum { HOST = 1, DEVICE, MANAGED };
enum { DEVICES = 2, MEMORY = 1 << 30, MOST = 1024, METADATA_NOTE = 32 };

static const char *setting(const char *name, const char *usual) { return getenv(name) ? getenv(name) : usual; }
static const char *chip(int device) { return setting("STANDIN_CHIP", device ? "gfx1250" : "gfx942:sramecc+:xnack-"); }
static int units(int device) { return atoi(setting("STANDIN_UNITS", "6")) + device; }

typedef const uint8_t *Cursor;
typedef struct { char *start; size_t size; int type, device; unsigned flags; } Allocation;
typedef struct { Cursor image, metadata; size_t size; int device; } Module;
typedef struct { Module *module; Cursor metadata; char *name; } Function;

static Allocation allocations[MOST];
static pthread_mutex_t allocating = PTHREAD_MUTEX_INITIALIZER;
static int peer_enabled[DEVICES], stream_count;
static char stream_devices[1 << 16]; /* a stream is the address of its device's number */
static __thread int current, last_error, capture_mode;
static __thread char reason[200];
static void *aligned(size_t size) { return aligned_alloc(256, size + -size % 256); }
static void *(*obtain)(size_t) = aligned;
static void (*release)(void *) = free;
static int (*execute)(Cursor image, size_t size, const char *name, unsigned groups, void *arguments, size_t nbytes);

/* What the test reads and sets. */
int standin_allocations, standin_frees, standin_launches, standin_peers = 1;
int standin_capture; /* its number, or 0 */
uintptr_t standin_stream, standin_captured_stream;

void standin_connect(void *o, void *r, void *e) { obtain = o, release = r, execute = e; }

static int fail(int status, const char *why) {
  snprintf(reason, sizeof reason, "%s", why);
  return last_error = status;
}

static int captured(void *stream) { return standin_capture && (uintptr_t)stream == standin_captured_stream; }

/* For the calls that no thread may make during a capture, unless it has asked to. */
static int spoils_capture(void) {
  return standin_capture && capture_mode != RELAXED_CAPTURE ? fail(CAPTURE_UNSUPPORTED, "not during a capture") : OK;
}

/* MessagePack, as far as LLVM writes it. */
static uint64_t big_endian(Cursor *at, int bytes) {
  uint64_t value = 0;
  while (bytes--) value = value << 8 | *(*at)++;
  return value;
}

/* Reads a header: kind is 'i', 's', 'a' or 'm', and the result is the value, length or count. */
static uint64_t header(Cursor *at, char *kind) {
  uint8_t tag = *(*at)++;
  if (tag < 0x80) return *kind = 'i', tag;
  if (tag < 0x90) return *kind = 'm', tag & 15;
  if (tag < 0xa0) return *kind = 'a', tag & 15;
  if (tag < 0xc0) return *kind = 's', tag & 31;
  if (tag == 0xc2 || tag == 0xc3) return *kind = 'i', tag & 1;
  if (tag >= 0xcc && tag <= 0xcf) return *kind = 'i', big_endian(at, 1 << (tag - 0xcc));
  if (tag >= 0xd9 && tag <= 0xdb) return *kind = 's', big_endian(at, 1 << (tag - 0xd9));
  if (tag >= 0xdc && tag <= 0xdf) return *kind = tag < 0xde ? 'a' : 'm', big_endian(at, 2 << (tag & 1));
  abort();
}

static Cursor skip(Cursor at) {
  char kind;
  uint64_t count = header(&at, &kind);
  if (kind == 's') return at + count;
  for (count *= (kind == 'a') + 2 * (kind == 'm'); count; count--) at = skip(at);
  return at;
}

static uint64_t number(Cursor at) {
  char kind;
  return at ? header(&at, &kind) : 0;
}

static int equals(Cursor at, const char *text) {
  char kind;
  return header(&at, &kind) == strlen(text) && !memcmp(at, text, strlen(text));
}

static Cursor item(Cursor at, uint64_t index) {
  char kind;
  for (header(&at, &kind); index; index--) at = skip(at);
  return at;
}

static Cursor field(Cursor map, const char *key) {
  for (uint64_t n = 0; n < number(map); n++)
    if (equals(item(map, 2 * n), key)) return item(map, 2 * n + 1);
  return NULL;
}

static Allocation *holder(const void *address, size_t size) {
  for (Allocation *a = allocations; a < allocations + MOST; a++)
    if (a->start && a->start <= (char *)address && (char *)address + size <= a->start + a->size) return a;
  return NULL;
}

static int allocate(void **result, size_t size, int type, unsigned flags) {
  size_t used = 0;
  for (Allocation *a = allocations; a < allocations + MOST; a++) used += a->start ? a->size : 0;
  if (spoils_capture()) return last_error;
  if (size > MEMORY - used) return fail(OUT_OF_MEMORY, "out of memory");
  Allocation *a = allocations;
  *result = obtain(size);
  pthread_mutex_lock(&allocating);
  while (a->start) a++;
  *a = (Allocation){*result, size, type, current, flags};
  standin_allocations++;
  pthread_mutex_unlock(&allocating);
  return OK;
}

int hipInit(unsigned flags) { return getenv("STANDIN_NO_GPU") ? fail(NO_DEVICE, "no device") : OK; }
int hipRuntimeGetVersion(int *version) { return *version = atoi(setting("STANDIN_VERSION", "70051831")), OK; }
int hipGetDeviceCount(int *count) { return *count = DEVICES, OK; }
int hipGetDevice(int *device) { return *device = current, OK; }
int hipSetDevice(int device) { return device < DEVICES ? current = device, OK : fail(INVALID_DEVICE, "no such device"); }
const char *hipGetErrorString(int status) { return reason; }

int hipGetLastError(void) {
  int status = last_error;
  return last_error = OK, status;
}

/* By offset in hipDeviceProp_tR0600: name, totalGlobalMem, multiProcessorCount and gcnArchName. */
int hipGetDevicePropertiesR0600(char *properties, int device) {
  memset(properties, 0, 1472);
  strcpy(properties, "Stand-in GPU");
  *(size_t *)(properties + 288) = MEMORY;
  *(int *)(properties + 388) = units(device);
  strcpy(properties + 1160, chip(device));
  return OK;
}

/* What programs that were built with the headers of ROCm 5 call, with the same fields at other offsets. */
int hipGetDeviceProperties(char *properties, int device) {
  memset(properties, 0, 792);
  *(size_t *)(properties + 256) = MEMORY;
  *(int *)(properties + 336) = units(device);
  strcpy(properties + 396, chip(device));
  return OK;
}

int hipMalloc(void **result, size_t size) { return allocate(result, size, DEVICE, 0); }
int hipExtMallocWithFlags(void **result, size_t size, unsigned flags) { return allocate(result, size, DEVICE, flags); }
int hipHostMalloc(void **result, size_t size, unsigned flags) { return allocate(result, size, HOST, flags); }
int hipMallocManaged(void **result, size_t size, unsigned flags) { return allocate(result, size, MANAGED, flags); }

int hipFree(void *address) {
  Allocation *a = holder(address, 1);
  if (spoils_capture()) return last_error;
  if (!a || a->start != address) return fail(INVALID_VALUE, "not the start of an allocation");
  pthread_mutex_lock(&allocating);
  *a = (Allocation){0};
  standin_frees++;
  pthread_mutex_unlock(&allocating);
  release(address);
  return OK;
}

int hipHostFree(void *address) { return hipFree(address); }

int hipMemcpyAsync(void *to, const void *from, size_t size, int kind, void *stream) {
  enum { TO_DEVICE = 1, TO_HOST };
  if ((kind != TO_HOST && !holder(to, size)) || (kind != TO_DEVICE && !holder(from, size)))
    return fail(INVALID_VALUE, "a copy leaves its allocation");
  return memmove(to, from, size), OK;
}

int hipMemsetAsync(void *to, int value, size_t size, void *stream) {
  if (captured(stream)) value = 0xab; /* as at a replay on ROCm 7.0 */
  return holder(to, size) ? memset(to, value, size), OK : fail(INVALID_VALUE, "a fill leaves its allocation");
}

typedef struct { int type, device; void *on_device, *on_host; int managed; unsigned flags; } Attributes;

int hipPointerGetAttributes(Attributes *result, void *address) {
  Allocation *a = holder(address, 1);
  *result = a ? (Attributes){a->type, a->device, address, a->type == DEVICE ? NULL : address, a->type == MANAGED, a->flags}
              : (Attributes){0, -2};
  return OK;
}

int hipDeviceCanAccessPeer(int *can, int device, int peer) { return *can = standin_peers, OK; }
int hipDeviceEnablePeerAccess(int peer, unsigned flags) {
  return peer_enabled[current]++ ? fail(PEER_ALREADY_ENABLED, "already enabled") : OK;
}

int hipModuleLoadData(Module **result, Cursor image) {
  const Elf64_Ehdr *elf = (const Elf64_Ehdr *)image;
  if (memcmp(image, ELFMAG, SELFMAG) || elf->e_machine != EM_AMDGPU || elf->e_type != ET_DYN)
    return fail(INVALID_IMAGE, "not a linked AMDGPU code object");
  Module module = {image, NULL, elf->e_shoff + elf->e_shnum * elf->e_shentsize, current};
  const Elf64_Phdr *segments = (const Elf64_Phdr *)(image + elf->e_phoff);
  for (int n = 0; n < elf->e_phnum; n++) {
    const Elf64_Nhdr *note = (const Elf64_Nhdr *)(image + segments[n].p_offset);
    if (segments[n].p_type == PT_NOTE && note->n_type == METADATA_NOTE)
      module.metadata = (Cursor)(note + 1) + (note->n_namesz + 3 & ~3);
  }
  if (!module.metadata) return fail(INVALID_IMAGE, "the code object has no metadata");
  char target[80];
  snprintf(target, sizeof target, "amdgcn-amd-amdhsa--%.*s", (int)strcspn(chip(current), ":"), chip(current));
  if (!equals(field(module.metadata, "amdhsa.target"), target)) return fail(NO_BINARY_FOR_GPU, "built for another chip");
  *(*result = malloc(sizeof module)) = module;
  return OK;
}

int hipModuleUnload(Module *module) { return free(module), OK; }

int hipModuleGetFunction(Function **result, Module *module, const char *name) {
  Cursor kernels = field(module->metadata, "amdhsa.kernels");
  for (uint64_t n = 0; n < number(kernels); n++)
    if (equals(field(item(kernels, n), ".name"), name)) {
      *(*result = malloc(sizeof(Function))) = (Function){module, item(kernels, n), strdup(name)};
      return OK;
    }
  return fail(NOT_FOUND, "no kernel of that name");
}

static int check_arguments(Cursor declared, char *buffer, size_t size) {
  size_t end = 0;
  for (uint64_t n = 0; n < number(declared); n++) {
    Cursor argument = item(declared, n), kind = field(argument, ".value_kind");
    size_t offset = number(field(argument, ".offset"));
    if (!equals(kind, "global_buffer") && !equals(kind, "by_value")) continue; /* hidden: the runtime's to fill */
    end = offset + number(field(argument, ".size"));
    if (end > size) return fail(INVALID_VALUE, "too few bytes of arguments");
    void *pointer = equals(kind, "global_buffer") ? *(void **)(buffer + offset) : NULL;
    Allocation *a = holder(pointer, 1);
    if (pointer && !a) return fail(INVALID_VALUE, "a pointer argument is in no allocation");
    if (pointer && a->type == DEVICE && a->device != current && !peer_enabled[current])
      return fail(INVALID_VALUE, "a pointer argument is on another device");
  }
  return end == size ? OK : fail(INVALID_VALUE, "too many bytes of arguments");
}

int hipModuleLaunchKernel(Function *f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                          unsigned dynamic_lds, void *stream, void **parameters, void **extra) {
  Cursor required = field(f->metadata, ".reqd_workgroup_size");
  if (f->module->device != current) return fail(INVALID_HANDLE, "the function belongs to another device");
  if (parameters || !extra || extra[0] != (void *)1 || extra[2] != (void *)2 || extra[4] != (void *)3)
    return fail(INVALID_VALUE, "malformed extra");
  if (!gx || gy != 1 || gz != 1 || !bx || by != 1 || bz != 1 || dynamic_lds)
    return fail(INVALID_CONFIGURATION, "not a one-dimensional launch with static LDS");
  if (bx > number(field(f->metadata, ".max_flat_workgroup_size")) || (required && bx != number(item(required, 0))))
    return fail(INVALID_CONFIGURATION, "the kernel was not compiled for this workgroup size");
  Cursor cluster = field(f->metadata, ".cluster_dims");
  if (cluster && gx % number(item(cluster, 0))) return fail(INVALID_VALUE, "not whole clusters");
  size_t size = *(size_t *)extra[3];
  if (check_arguments(field(f->metadata, ".args"), extra[1], size)) return last_error;
  standin_launches++, standin_stream = (uintptr_t)stream;
  if (!execute) return OK;
  unsigned groups = gx * bx / bx; /* the real runtime also wraps at 2^32 work-items */
  return execute(f->module->image, f->module->size, f->name, groups, extra[1], size) ? fail(LAUNCH_FAILURE, "fault") : OK;
}

int hipStreamCreateWithFlags(char **stream, unsigned flags) {
  return *(*stream = &stream_devices[__atomic_fetch_add(&stream_count, 1, __ATOMIC_RELAXED)]) = current, OK;
}

int hipGetStreamDeviceId(char *stream) { return stream >= stream_devices && stream < stream_devices + stream_count ? *stream : -1; }
int hipStreamDestroy(void *stream) { return OK; }
int hipStreamSynchronize(void *stream) { return captured(stream) ? fail(CAPTURE_UNSUPPORTED, "captured") : spoils_capture(); }
int hipDeviceSynchronize(void) { return standin_capture ? fail(CAPTURE_UNSUPPORTED, "not during a capture") : OK; }
int hipStreamIsCapturing(void *stream, int *status) { return *status = captured(stream), OK; }

int hipStreamGetCaptureInfo(void *stream, int *status, unsigned long long *number) {
  return *number = standin_capture, hipStreamIsCapturing(stream, status);
}

int hipThreadExchangeStreamCaptureMode(int *mode) {
  int before = capture_mode;
  return capture_mode = *mode, *mode = before, OK;
}

/* The clock counts launches, a millisecond each. */
int hipEventCreate(int **event) { return *event = malloc(sizeof(int)), OK; }
int hipEventDestroy(int *event) { return free(event), OK; }
int hipEventRecord(int *event, void *stream) { return *event = standin_launches, OK; }
int hipEventSynchronize(int *event) { return OK; }
int hipEventElapsedTime(float *milliseconds, int *start, int *end) { return *milliseconds = *end - *start, OK; }
