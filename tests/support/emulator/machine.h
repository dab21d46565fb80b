// The emulated machine's state, and what its instructions are written with.
#include <math.h>
#include <stdint.h>
#include <string.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef __int128 wide;

typedef struct {
    u64 (*slots)[32];  // registers and constants, by lane
    s64 places[32];    // each lane's next step
    u32 live, active;
    int block, number, line, jumped, at_barrier;
    u32 synced;  // the clock at its last warp barrier
} Warp;

typedef struct {
    void (*run)(Warp *, s64 *);
    s64 guard, negated, collective, line, count, slots[];
} Step;

typedef struct {
    s64 *words;
    u64 *slots;
    int slot_count, parameters;
} Kernel;

#define EACH for (int lane = 0; lane < 32; lane++) if (w->active >> lane & 1)
#define R(n) w->slots[slots[n]][lane]

// machine.c
enum { UP, DOWN, BFLY, IDX };
enum { MOST_LINES = 1 << 18 };
extern u64 runs[MOST_LINES];  // how often a warp reached each line of the last launch's PTX
int launch(Kernel *, unsigned grid[3], int threads, int shared_bytes, void **parameters);
_Noreturn void fail(Warp *, int lane, const char *what);
void shuffle(Warp *, s64 *slots, int mode);
extern char failure[];

// memory.c
enum { GLOBAL, SHARED, PARAM };
u64 bytes_moved(void);
void start_block(int shared_bytes);
void block_barrier(void);
void warp_barrier(Warp *);
void *load(Warp *, int lane, int space, u64 address, int size);
void store(Warp *, int lane, int space, u64 address, void *value, int size);
void *update(Warp *, int lane, int space, u64 address, int size);
void copy_in(Warp *, int lane, u64 to, u64 from, int size, int filled);

// matrices.c
enum { F16, BF16, TF32 };
void ldmatrix(Warp *, s64 *slots, int count, int transposed);
void stmatrix(Warp *, s64 *slots, int count, int transposed);
void mma(Warp *, s64 *slots, int kind, int depth);
void wgmma(Warp *, s64 *slots, int kind, int columns, int a_in_registers);

// A slot's bits above its type's width mean nothing.
#define WHOLE(T) \
    static inline T get_##T(u64 x) { return x; } \
    static inline u64 put_##T(T x) { return x; }
WHOLE(u8) WHOLE(u16) WHOLE(u32) WHOLE(u64) WHOLE(s8) WHOLE(s16) WHOLE(s32) WHOLE(s64)
static inline u64 get_pred(u64 x) { return x & 1; }
static inline u64 put_pred(u64 x) { return x & 1; }
static inline float get_f32(u64 x) { return *(float *)&x; }
static inline u64 put_f32(float x) { return *(u32 *)&x; }
static inline double get_f64(u64 x) { return *(double *)&x; }
static inline u64 put_f64(double x) { return *(u64 *)&x; }
static inline float get_bf16(u64 x) { return get_f32(x << 16); }

static inline float get_f16(u64 x) {
    u64 rest = (x & 0x7FFF) << 13;
    float size = (x & 0x7C00) == 0x7C00 ? get_f32(rest | 0x7F800000) : get_f32(rest) * 0x1p112f;
    return x & 0x8000 ? -size : size;
}

// Rounds to the nearest 16-bit float that has this many bits of fraction.
static inline u64 narrow(double x, int fraction) {
    int bias = (1 << (14 - fraction)) - 1, least = 1 - bias;
    u64 sign = signbit(x) ? 0x8000 : 0, infinity = (u64)(2 * bias + 1) << fraction;
    if (!isfinite(x)) return isnan(x) ? 0x7FFF : sign | infinity;
    int exponent = x != 0 && ilogb(x) > least ? ilogb(x) : least;
    u64 bits = ((exponent - least) << fraction) + nearbyint(ldexp(fabs(x), fraction - exponent));
    return sign | (bits < infinity ? bits : infinity);
}
static inline u64 put_f16(double x) { return narrow(x, 10); }
static inline u64 put_bf16(double x) { return narrow(x, 7); }

static inline wide saturate(double x, int bits, int is_signed) {
    wide above = (wide)1 << (bits - is_signed), least = is_signed ? -above : 0;
    return isnan(x) ? 0 : x >= above ? above - 1 : x <= least ? least : (wide)x;
}

static inline u64 bit_field(wide x, int first, int count, int is_signed) {
    wide field = (x >> first) & (((wide)1 << count) - 1);
    return is_signed && count && field >> (count - 1) ? field - ((wide)1 << count) : field;
}

static inline u64 bit_insert(u64 field, u64 into, int first, int count) {
    u64 mask = (((wide)1 << count) - 1) << first;
    return (into & ~mask) | (field << first & mask);
}

static inline u32 permute(u64 bytes, u32 choices) {
    u32 out = 0;
    for (int n = 0; n < 4; n++, choices >>= 4) {
        s8 byte = bytes >> 8 * (choices & 7);
        out |= (u32)(u8)(choices & 8 ? byte >> 7 : byte) << 8 * n;
    }
    return out;
}

static inline void jump(Warp *w, int lane, u64 place) { w->places[lane] = place, w->jumped = 1; }
