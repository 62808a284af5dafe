/* The one file that holds the kernels' code. */
#define KERNELS_IMPLEMENTATION
#include "kernels.h"
