// Global and shared memory. Every byte remembers its last write and the reads since.
#include <stdlib.h>
#include <sys/mman.h>

#include "machine.h"

enum { SEVERAL = -1 };
enum { SECTOR = 32, WAS_READ = 1, WAS_WRITTEN = 2 };

typedef struct {
    u32 time;  // 0 if there has been none
    s32 block;
    s8 warp, lane, atomic;
} Access;

typedef struct {
    Access write, read;
} History;

static struct {
    u64 first, size;
    History *histories;
    u8 *uses;  // of each sector
} spans[1024];
static int span_count, shared_size;
static u8 shared[SHARED_BYTES];
static History shared_histories[SHARED_BYTES];
static u32 now, barrier;
static u8 *use, shared_use;  // of the place that was last found

void forget_spans(void) {
    while (span_count) span_count--, free(spans[span_count].uses),
        munmap(spans[span_count].histories, spans[span_count].size * sizeof(History));
    now = 1;
}

void add_span(u64 first, u64 size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    spans[span_count].first = first, spans[span_count].size = size;
    spans[span_count].uses = calloc(size / SECTOR + 2, 1);
    spans[span_count++].histories =
        mmap(0, size * sizeof(History), PROT_READ | PROT_WRITE, flags, -1, 0);
}

// By the last launch, with a cache that reads and writes each sector once at most.
u64 bytes_moved(void) {
    u64 total = 0;
    for (int n = 0; n < span_count; n++)
        for (u64 at = 0; at < spans[n].size / SECTOR + 2; at++)
            total += SECTOR * __builtin_popcount(spans[n].uses[at]);
    return total;
}

void block_barrier(void) { barrier = ++now; }

void warp_barrier(Warp *w) { w->synced = ++now; }

void start_block(int shared_bytes) {
    memset(shared, 0xFF, shared_size = shared_bytes);
    memset(shared_histories, 0, shared_bytes * sizeof(History));
    block_barrier();
}

static u8 *find(Warp *w, int lane, int space, u64 address, int size, History **histories) {
    if (address % size) fail(w, lane, "misaligned access");
    use = &shared_use;
    if (space == SHARED && (u64)(u32)address + size <= shared_size)
        return *histories = shared_histories + (u32)address, shared + (u32)address;
    for (int n = 0; space == GLOBAL && n < span_count; n++) {
        u64 offset = address - spans[n].first;
        if (offset >= spans[n].size || offset + size > spans[n].size) continue;
        use = spans[n].uses + (address / SECTOR - spans[n].first / SECTOR);
        return *histories = spans[n].histories + offset, (u8 *)address;
    }
    fail(w, lane, space == SHARED ? "shared access out of bounds" : "access out of bounds");
}

static int is_before(Access *old, Warp *w, int lane) {
    if (!old->time) return 1;
    if (old->block != w->block) return 0;
    if (old->time < barrier) return 1;
    return old->warp == w->number && (old->lane == lane || old->time < w->synced);
}

// One record stands for all the accesses that no barrier has yet put in order.
static void note(Access *old, Warp *w, int lane, int atomic) {
    Access new = {now, w->block, w->number, lane, atomic};
    if (!is_before(old, w, lane)) {
        if (old->block != new.block) new.block = SEVERAL;
        if (old->warp != new.warp) new.warp = SEVERAL;
        new.lane = SEVERAL;
    }
    *old = new;
}

void *load(Warp *w, int lane, int space, u64 address, int size) {
    if (space == PARAM) return (void *)address;
    History *h;
    u8 *at = find(w, lane, space, address, size, &h);
    *use |= WAS_READ;
    for (int n = 0; n < size; n++) {
        if (!is_before(&h[n].write, w, lane)) fail(w, lane, "race: a read after a write");
        note(&h[n].read, w, lane, 0);
    }
    return at;
}

void store(Warp *w, int lane, int space, u64 address, void *value, int size) {
    History *h;
    u8 *at = find(w, lane, space, address, size, &h);
    *use |= WAS_WRITTEN;
    for (int n = 0; n < size; n++) {
        // Threads that hold copies of an element all store it, and any of them may read it back.
        if (at[n] == ((u8 *)value)[n]) {
            if (h[n].write.block == w->block && !is_before(&h[n].write, w, lane))
                h[n].write.time = 0;
            continue;
        }
        if (!is_before(&h[n].write, w, lane)) fail(w, lane, "race: a write after a write");
        if (!is_before(&h[n].read, w, lane)) fail(w, lane, "race: a write after a read");
        note(&h[n].write, w, lane, 0);
    }
    memcpy(at, value, size);
}

void *update(Warp *w, int lane, int space, u64 address, int size) {
    History *h;
    u8 *at = find(w, lane, space, address, size, &h);
    *use |= WAS_READ | WAS_WRITTEN;
    for (int n = 0; n < size; n++) {
        int ordered = h[n].write.atomic || is_before(&h[n].write, w, lane);
        if (!ordered || !is_before(&h[n].read, w, lane))
            fail(w, lane, "race: an atomic after a plain access");
        note(&h[n].write, w, lane, 1);
    }
    return at;
}

void copy_in(Warp *w, int lane, u64 to, u64 from, int size, int filled) {
    u8 bytes[16] = {0};
    if (filled) memcpy(bytes, load(w, lane, GLOBAL, from, filled), filled);
    store(w, lane, SHARED, to, bytes, size);
}
