/* What a user may define beside the macro that asks for the definitions. */
#pragma once

#ifdef TILEKERNEL_QUIET
enum { TK_WARNS = 0 };
#else
enum { TK_WARNS = 1 };
#endif

/* HIP may hang at exit once it has been asked about memory from OpenMP's allocator (ROCm/rocm-systems#7099). */
#ifdef TILEKERNEL_TRUST_POINTERS
enum { TK_LOOKS_UP_POINTERS = 0 };
#else
enum { TK_LOOKS_UP_POINTERS = 1 };
#endif
