// Runs a grid: blocks one after another, and a block's warps in turn from barrier to barrier.
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

#include "machine.h"

enum { THREAD, LANE, BLOCK, GRID = BLOCK + 3, PARAMETERS = GRID + 3 };  // as in ptx.py

char failure[200];
static jmp_buf failed;
u64 runs[MOST_LINES];

void fail(Warp *w, int lane, const char *what) {
    snprintf(failure, sizeof failure, "%s: thread %d of block %d, at line %d of the PTX", what,
             32 * w->number + lane, w->block, w->line);
    longjmp(failed, 1);
}

void define_kernel(Kernel *kernel, s64 *words, u64 *slots, int slot_count, int parameters) {
    *kernel = (Kernel){words, slots, slot_count, parameters};
}

void shuffle(Warp *w, s64 *slots, int mode) {
    u64 out[32];
    EACH {
        int by = R(2) & 31, group = R(3) >> 8 & 31, first = lane & group;
        int bound = first | (R(3) & 31 & ~group);
        int from = (int[]){lane - by, lane + by, lane ^ by, first | (by & ~group)}[mode];
        out[lane] = w->slots[slots[1]][(mode == UP ? from >= bound : from <= bound) ? from : lane];
    }
    EACH R(0) = out[lane];
}

// Lanes that have parted run furthest-behind first, which brings them together again.
static void run_warp(Warp *w, s64 *words) {
    u32 waiting = 0;  // at a step that needs every lane
    for (w->at_barrier = 0; w->live && !w->at_barrier;) {
        s64 place = INT64_MAX, ahead = INT64_MAX;
        w->active = w->live & ~waiting;
        if (!w->active) fail(w, 0, "lanes wait at different barriers");
        EACH if (w->places[lane] < place) place = w->places[lane];
        u32 group = 0;
        w->active = w->live;
        EACH {
            s64 own = w->places[lane];
            group |= (u32)(own == place) << lane;
            if (own > place && own < ahead) ahead = own;
        }
        waiting &= ~group;
        for (w->jumped = 0; !w->jumped && place < ahead;) {
            Step *step = (Step *)(words + place);
            if (step->collective && group != w->live) {
                waiting |= group;
                break;
            }
            place += sizeof *step / 8 + step->count;
            w->active = group, w->line = step->line;
            runs[step->line]++;
            u32 chosen = 0;
            EACH {
                w->places[lane] = place;
                chosen |= (u32)((w->slots[step->guard][lane] & 1) != step->negated) << lane;
            }
            if ((w->active = chosen)) step->run(w, step->slots);
        }
    }
}

static void fill(Warp *w, int slot, u64 value) {
    for (int lane = 0; lane < 32; lane++) w->slots[slot][lane] = value;
}

static void run_block(Kernel *kernel, Warp *warps, int count, unsigned grid[3], int block) {
    for (Warp *w = warps; w < warps + count; w++) {
        *w = (Warp){.slots = w->slots, .live = -1, .block = block, .number = w - warps};
        for (int axis = 0, rest = block; axis < 3; rest /= grid[axis++]) {
            fill(w, BLOCK + axis, rest % grid[axis]);
            fill(w, GRID + axis, grid[axis]);
        }
    }
    for (int running = 1, round = block; running; round++) {
        running = 0;
        for (int n = 0; n < count; n++) {
            Warp *w = warps + (round % 2 ? count - 1 - n : n);
            run_warp(w, kernel->words);
            running |= w->live != 0;
        }
        block_barrier();
    }
}

int launch(Kernel *kernel, unsigned grid[3], int threads, int shared_bytes, void **parameters) {
    Warp warps[32];
    memset(runs, 0, sizeof runs);
    u64(*slots)[32] = malloc(sizeof(u64) * threads * kernel->slot_count);
    for (int n = 0; n < threads / 32; n++) {
        Warp *w = warps + n;
        w->slots = slots + n * kernel->slot_count;
        for (int slot = 0; slot < kernel->slot_count; slot++) fill(w, slot, kernel->slots[slot]);
        for (int p = 0; p < kernel->parameters; p++) fill(w, PARAMETERS + p, (u64)parameters[p]);
        for (int lane = 0; lane < 32; lane++)
            w->slots[THREAD][lane] = 32 * n + lane, w->slots[LANE][lane] = lane;
    }
    if (setjmp(failed)) return free(slots), 1;
    for (unsigned block = 0; block < grid[0] * grid[1] * grid[2]; block++) {
        start_block(shared_bytes);
        run_block(kernel, warps, threads / 32, grid, block);
    }
    return free(slots), 0;
}
