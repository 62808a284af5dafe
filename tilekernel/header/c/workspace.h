/* Scratch memory. Calls on a stream run one after another, so all of a header's kernels share what it keeps. */
#pragma once

#include <pthread.h>

#include "driver.h"
#include "formulas.h"

enum { TK_STREAMS_KEPT = 128, TK_MOST_IDLE_BYTES = 1 << 30, TK_SIZE_BITS = 3 };

typedef struct tk_block {
  uintptr_t address;
  size_t nbytes;
  struct tk_block *outgrown; /* a graph's earlier launches still use these */
} tk_block;

/* A graph may be replayed on any stream, so it has a workspace of its own, which only `tk_free_workspaces` frees. */
typedef struct tk_workspace {
  tk_queue queue;
  pthread_mutex_t lock; /* keeps two threads from interleaving the launches of their calls */
  tk_block *blocks[2];  /* one that holds anything, and one of zeros, which kernels leave so */
  int users;            /* under the pool's lock, as `next` is */
  struct tk_workspace *next;
} tk_workspace;

/* The workspaces of one GPU. */
typedef struct {
  pthread_mutex_t lock;
  tk_workspace *workspaces; /* the last used first */
  int stream_count;
  const tk_description *gpu;
} tk_pool;

static void tk_free_blocks(tk_block *block) {
  int mode = tk_suspend_captures();
  for (tk_block *next; block; block = next) {
    next = block->outgrown;
    tk_free(block->address);
    free(block);
  }
  tk_resume_captures(mode);
}

/* The next call starts from a new block. */
static void tk_discard(tk_workspace *workspace, bool zeroed) {
  tk_block **block = &workspace->blocks[zeroed];
  if (!*block) return;
  if (workspace->queue.captured) {
    (*block)->nbytes = 0;
  } else {
    tk_free_blocks(*block);
    *block = NULL;
  }
}

/* Frees those that no call is using, and those of graphs too if `graphs`. Nothing tells whether a stream still exists.
 */
static void tk_free_workspaces(tk_pool *pool, bool graphs) {
  tk_workspace *idle = NULL, *workspace;
  pthread_mutex_lock(&pool->lock);
  for (tk_workspace **link = &pool->workspaces; (workspace = *link);) {
    if (workspace->users || (workspace->queue.captured && !graphs)) {
      link = &workspace->next;
    } else {
      *link = workspace->next, workspace->next = idle, idle = workspace;
      pool->stream_count -= !workspace->queue.captured;
    }
  }
  pthread_mutex_unlock(&pool->lock);
  while ((workspace = idle)) {
    idle = workspace->next;
    tk_free_blocks(workspace->blocks[false]);
    tk_free_blocks(workspace->blocks[true]);
    pthread_mutex_destroy(&workspace->lock);
    free(workspace);
  }
}

static bool tk_same_queue(const tk_queue *a, const tk_queue *b) {
  return a->stream == b->stream && a->thread == b->thread && a->captured == b->captured && a->capture == b->capture;
}

/* Gives the queue's workspace, locked, until `tk_return_workspace`. */
static tk_workspace *tk_take_workspace(tilekernel_status *status, tk_pool *pool, const tk_queue *queue) {
  tk_workspace **link, *workspace;
  bool crowded;
  pthread_mutex_lock(&pool->lock);
  for (link = &pool->workspaces; *link && !tk_same_queue(&(*link)->queue, queue);) link = &(*link)->next;
  if ((workspace = *link)) {
    *link = workspace->next;
  } else if ((workspace = TK_NEW(status, tk_workspace, 1))) {
    workspace->queue = *queue;
    pthread_mutex_init(&workspace->lock, NULL);
    pool->stream_count += !queue->captured;
  }
  if (workspace) workspace->next = pool->workspaces, pool->workspaces = workspace, workspace->users++;
  crowded = pool->stream_count > TK_STREAMS_KEPT;
  pthread_mutex_unlock(&pool->lock);
  if (crowded) tk_free_workspaces(pool, false);
  if (workspace) pthread_mutex_lock(&workspace->lock);
  return workspace;
}

/* A block that `held_copies` of whole tensors may be too large to keep. */
static void tk_return_workspace(tk_pool *pool, tk_workspace *workspace, bool held_copies) {
  const tk_block *block = workspace->blocks[false];
  tk_int most = tk_min(pool->gpu->memory_bytes / 16, TK_MOST_IDLE_BYTES);
  if (held_copies && block && block->nbytes > most && !workspace->queue.captured) tk_discard(workspace, false);
  pthread_mutex_unlock(&workspace->lock);
  pthread_mutex_lock(&pool->lock);
  workspace->users--;
  pthread_mutex_unlock(&pool->lock);
}

/* Rounds up, so that slowly growing calls seldom allocate, unless there is no room for that. */
static bool tk_obtain(tilekernel_status *status, tk_pool *pool, tk_int nbytes, tk_block *block) {
  if (nbytes < (tk_int)1 << 62) {
    block->nbytes = (size_t)(nbytes + tk_modulo(-nbytes, (tk_int)1 << tk_max(tk_bit_length(nbytes) - TK_SIZE_BITS, 0)));
    if (!tk_allocate(status, block->nbytes, &block->address)) return false;
    if (block->address) return true;
    tk_free_workspaces(pool, false);
    if (!tk_allocate(status, block->nbytes = (size_t)nbytes, &block->address)) return false;
    if (block->address) return true;
  }
  tk_fail(status, TILEKERNEL_OUT_OF_MEMORY, "%s is out of memory: scratch memory needs ", pool->gpu->name);
  tk_say_number(status, nbytes);
  tk_say(status, " bytes");
  return false;
}

static bool tk_grow(tilekernel_status *status, tk_pool *pool, tk_workspace *workspace, tk_int nbytes, bool zeroed,
                    void *stream) {
  tk_block *block;
  tk_discard(workspace, zeroed);
  if (!(block = TK_NEW(status, tk_block, 1))) return false;
  if (!tk_obtain(status, pool, nbytes, block)) return free(block), false;
  block->outgrown = workspace->blocks[zeroed], workspace->blocks[zeroed] = block;
  /* A graph's zeros are made once, and not by the graph: on ROCm 7.0 a captured fill leaves other bytes. */
  if (!zeroed || (workspace->queue.captured ? tk_zero_now(status, block->address, block->nbytes)
                                            : tk_zero(status, block->address, block->nbytes, stream)))
    return true;
  tk_discard(workspace, zeroed);
  return false;
}

/* Both drivers align their allocations to TK_ALIGNMENT. */
static bool tk_reserve(tilekernel_status *status, tk_pool *pool, tk_workspace *workspace, tk_int nbytes, bool zeroed,
                       void *stream, uintptr_t *address) {
  if (!nbytes) return true;
  if (!workspace->blocks[zeroed] || workspace->blocks[zeroed]->nbytes < nbytes) {
    int mode = tk_suspend_captures();
    bool grown = tk_grow(status, pool, workspace, nbytes, zeroed, stream);
    tk_resume_captures(mode);
    if (!grown) return false;
  }
  *address = workspace->blocks[zeroed]->address;
  return true;
}
