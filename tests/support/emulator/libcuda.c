// The calls of CUDA's driver that Triton makes. Each returns 0 if it succeeds.
#include <stdlib.h>

#include "machine.h"

enum { WARP_SIZE = 10, SHARED_PER_PROCESSOR = 81, SHARED_PER_BLOCK = 97, MOST_THREADS = 0 };

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
} LaunchConfig;

#define SUCCEEDS(name) int name() { return 0; }
#define GIVES(name, Type, value) int name(Type *out) { return *out = value, 0; }

SUCCEEDS(cuInit)
SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuCtxSetLimit)
SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuFuncSetCacheConfig)
SUCCEEDS(cuModuleUnload)
GIVES(cuCtxGetCurrent, u64, 1)
GIVES(cuCtxGetDevice, int, 0)
GIVES(cuCtxGetLimit, u64, 0)
GIVES(cuDeviceGet, int, 0)
GIVES(cuDeviceGetCount, int, 1)
GIVES(cuDevicePrimaryCtxRetain, u64, 1)
GIVES(cuDriverGetVersion, int, 13000)
GIVES(cuModuleLoadData, u64, 1)
GIVES(cuModuleGetFunction, Kernel *, calloc(1, sizeof(Kernel)))

int cuDeviceGetAttribute(int *out, int which) {
    int shared = which == SHARED_PER_PROCESSOR || which == SHARED_PER_BLOCK;
    return *out = shared ? SHARED_BYTES : which == WARP_SIZE ? 32 : 1, 0;
}

int cuFuncGetAttribute(int *out, int which) { return *out = which == MOST_THREADS ? 1024 : 0, 0; }

int cuPointerGetAttribute(u64 *out, int which, u64 pointer) { return *out = pointer, 0; }

int cuGetErrorString(int code, const char **out) { return *out = failure, 0; }

int cuLaunchKernelEx(LaunchConfig *config, Kernel *kernel, void **parameters) {
    if (!kernel->words) return strcpy(failure, "the emulator could not load this kernel"), 1;
    return launch(kernel, config->grid, config->block[0], config->shared_bytes, parameters);
}
