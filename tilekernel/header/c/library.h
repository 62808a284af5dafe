/* What one header keeps between calls. */
#pragma once

#include "memo.h"
#include "workspace.h"

typedef struct tk_gpu {
  tk_context context;
  tk_description description;
  tk_pool pool;
  pthread_mutex_t lock; /* for the rest */
  void **modules;       /* for each variant */
  void **functions;     /* for each launch; read atomically */
  tk_memo *chosen;      /* for each kernel, from a call's facts to its variant */
  uint64_t peers;       /* a bit for each whose memory it reaches; atomic */
  struct tk_gpu *next;
} tk_gpu;

typedef struct {
  const tk_tables *tables;
  bool *warned; /* for each kernel, of its general variant; atomic */
  pthread_mutex_t lock;
  tk_gpu *gpus;
  tk_memo *in_bounds; /* for each kernel, the sizes that have passed its bounds checks */
} tk_library;

static void tk_free_gpu(const tk_tables *tables, tk_gpu *gpu) {
  pthread_mutex_destroy(&gpu->lock);
  pthread_mutex_destroy(&gpu->pool.lock);
  tk_free_memos(gpu->chosen, tables->kernel_count);
  free(gpu->modules);
  free(gpu->functions);
  free(gpu);
}

static tk_gpu *tk_new_gpu(tilekernel_status *status, const tk_tables *tables, const tk_context *context) {
  tk_gpu *gpu = TK_NEW(status, tk_gpu, 1);
  if (!gpu) return NULL;
  gpu->context = *context, gpu->pool.gpu = &gpu->description;
  pthread_mutex_init(&gpu->lock, NULL);
  pthread_mutex_init(&gpu->pool.lock, NULL);
  if ((gpu->modules = TK_NEW(status, void *, tables->variant_count)) &&
      (gpu->functions = TK_NEW(status, void *, tables->launch_count)) &&
      (gpu->chosen = TK_NEW(status, tk_memo, tables->kernel_count)) && tk_describe(status, context, &gpu->description))
    return gpu;
  tk_free_gpu(tables, gpu);
  return NULL;
}

/* The context must be current. */
static tk_gpu *tk_gpu_of(tilekernel_status *status, tk_library *library, const tk_context *context) {
  tk_gpu **link, *gpu;
  pthread_mutex_lock(&library->lock);
  for (link = &library->gpus; *link && (*link)->context.id != context->id;) link = &(*link)->next;
  if (!*link) *link = tk_new_gpu(status, library->tables, context);
  gpu = *link;
  pthread_mutex_unlock(&library->lock);
  return gpu;
}

static tk_memo *tk_bounds_memo(tilekernel_status *status, tk_library *library, const tk_kernel *kernel) {
  tk_memo *memos;
  pthread_mutex_lock(&library->lock);
  if (!library->in_bounds) library->in_bounds = TK_NEW(status, tk_memo, library->tables->kernel_count);
  memos = library->in_bounds;
  pthread_mutex_unlock(&library->lock);
  return memos ? &memos[kernel - library->tables->kernels] : NULL;
}

/* Loads the variant's code at its first use. */
static void *tk_function_of(tilekernel_status *status, const tk_tables *tables, tk_gpu *gpu, const tk_variant *variant,
                            int launch) {
  void **module = &gpu->modules[variant - tables->variants];
  void *function = __atomic_load_n(&gpu->functions[launch], __ATOMIC_ACQUIRE);
  int mode;
  if (function) return function;
  pthread_mutex_lock(&gpu->lock);
  mode = tk_suspend_captures();
  if ((*module || tk_load_module(status, &gpu->description, variant->code, module)) &&
      tk_load_function(status, *module, &tables->launches[launch], &function))
    __atomic_store_n(&gpu->functions[launch], function, __ATOMIC_RELEASE);
  tk_resume_captures(mode);
  pthread_mutex_unlock(&gpu->lock);
  return function;
}

static bool tk_reach_peer(tilekernel_status *status, tk_gpu *gpu, int peer, bool *possible) {
  uint64_t bit = peer >= 0 && peer < 64 ? UINT64_C(1) << peer : 0;
  int mode;
  bool asked;
  if ((*possible = (__atomic_load_n(&gpu->peers, __ATOMIC_ACQUIRE) & bit) != 0)) return true;
  mode = tk_suspend_captures();
  asked = tk_enable_peer(status, &gpu->context, peer, possible);
  tk_resume_captures(mode);
  if (asked && *possible) __atomic_or_fetch(&gpu->peers, bit, __ATOMIC_RELEASE);
  return asked;
}

/* No call may be under way. A context that cannot be entered any more has taken its memory and code with it. */
static tilekernel_status tk_release(tk_library *library) {
  tilekernel_status status = {TILEKERNEL_OK, ""};
  for (tk_gpu *gpu; (gpu = library->gpus);) {
    tilekernel_status gone;
    tk_context before;
    library->gpus = gpu->next;
    if (tk_enter(&gone, &gpu->context, &before)) {
      tk_synchronize(&status);
      tk_free_workspaces(&gpu->pool, true);
      for (int variant = 0; variant < library->tables->variant_count; variant++)
        if (gpu->modules[variant]) tk_unload_module(gpu->modules[variant]);
      tk_leave(&gpu->context, &before);
    }
    tk_free_gpu(library->tables, gpu);
  }
  tk_free_memos(library->in_bounds, library->tables->kernel_count);
  library->in_bounds = NULL;
  return status;
}
