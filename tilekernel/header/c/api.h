#ifndef TILEKERNEL_API_1
#define TILEKERNEL_API_1

#include <stdbool.h>
#include <stdint.h>

enum {
  TILEKERNEL_OK = 0,
  TILEKERNEL_BAD_ARGUMENT = 1,  /* nothing was launched */
  TILEKERNEL_UNSUPPORTED = 2,   /* no code for this GPU, too old a driver, or a call that a graph cannot capture */
  TILEKERNEL_OUT_OF_MEMORY = 3, /* on the GPU or the host */
  TILEKERNEL_DRIVER_ERROR = 4   /* HIP or CUDA failed, maybe because of earlier work */
};

typedef struct tilekernel_status {
  int code;
  char message[1020]; /* ends with a zero byte, and is empty on success */
} tilekernel_status;

#if defined(__cplusplus) && __cplusplus >= 201703L
#define TILEKERNEL_NODISCARD [[nodiscard]]
#else
#define TILEKERNEL_NODISCARD
#endif

#endif
