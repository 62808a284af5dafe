/* Remembers an answer for the last few lists of facts, so that a call like an earlier one skips what is slow. */
#pragma once

#include <pthread.h>

#include "status.h"

enum { TK_MEMO_BITS = 7, TK_UNKNOWN = -1 };

/* Each row holds one more than an answer, and then its facts. */
typedef struct {
  int64_t *rows;
} tk_memo;

static int64_t *tk_memo_row(const tk_memo *memo, const int64_t *facts, size_t count) {
  uint64_t hash = 0;
  for (size_t each = 0; each < count; each++)
    hash = (hash ^ hash >> 32 ^ (uint64_t)facts[each]) * UINT64_C(0x9e3779b97f4a7c15);
  return memo->rows + (hash >> (64 - TK_MEMO_BITS)) * (count + 1);
}

static int tk_recall(const tk_memo *memo, pthread_mutex_t *lock, const int64_t *facts, size_t count) {
  int answer = TK_UNKNOWN;
  pthread_mutex_lock(lock);
  if (memo->rows) {
    const int64_t *row = tk_memo_row(memo, facts, count);
    if (!memcmp(row + 1, facts, count * sizeof *facts)) answer = (int)row[0] - 1;
  }
  pthread_mutex_unlock(lock);
  return answer;
}

static void tk_remember(tk_memo *memo, pthread_mutex_t *lock, const int64_t *facts, size_t count, int answer) {
  pthread_mutex_lock(lock);
  if (!memo->rows) memo->rows = (int64_t *)calloc((count + 1) << TK_MEMO_BITS, sizeof *facts);
  if (memo->rows) {
    int64_t *row = tk_memo_row(memo, facts, count);
    row[0] = answer + 1;
    memcpy(row + 1, facts, count * sizeof *facts);
  }
  pthread_mutex_unlock(lock);
}

static void tk_free_memos(tk_memo *memos, int count) {
  for (int each = 0; memos && each < count; each++) free(memos[each].rows);
  free(memos);
}
