// Tensor-core instructions, with the fragment layouts of NVIDIA's PTX manual.
// A lane holds row lane / 4 of an 8-row block, and in that row, the 32-bit word lane % 4.
#include "machine.h"

#define SLOT(n, lane) w->slots[slots[n]][lane]

// Where half `half` of a lane's word lies in an 8x8 matrix of 16-bit elements.
static int place(int lane, int half, int transposed) {
    int row = lane / 4, column = lane % 4 * 2 + half;
    return transposed ? 8 * column + row : 8 * row + column;
}

void ldmatrix(Warp *w, s64 *slots, int count, int transposed) {
    u16 cells[4][64];
    for (int lane = 0; lane < 8 * count; lane++)
        memcpy((u16 *)cells + 8 * lane, load(w, lane, SHARED, R(count) + R(count + 1), 16), 16);
    for (int n = 0; n < count; n++) EACH {
        u32 high = cells[n][place(lane, 1, transposed)];
        R(n) = cells[n][place(lane, 0, transposed)] | high << 16;
    }
}

void stmatrix(Warp *w, s64 *slots, int count, int transposed) {
    u16 cells[4][64];
    for (int n = 0; n < count; n++) EACH {
        cells[n][place(lane, 0, transposed)] = R(2 + n);
        cells[n][place(lane, 1, transposed)] = R(2 + n) >> 16;
    }
    for (int lane = 0; lane < 8 * count; lane++)
        store(w, lane, SHARED, R(0) + R(1), (u16 *)cells + 8 * lane, 16);
}

static float element(int kind, u64 bits) {
    return kind == TF32 ? get_f32(bits & 0xFFFFE000) : (kind == F16 ? get_f16 : get_bf16)(bits);
}

// Fills rows of `out` from registers, of which `blocks` in a row cover successive blocks of 8 rows.
static void from_registers(Warp *w, s64 *slots, int kind, int blocks, int depth, float out[][16]) {
    int packed = kind == TF32 ? 1 : 2;
    for (int row = 0; row < 8 * blocks; row++)
        for (int k = 0; k < depth; k++) {
            int word = k / packed;
            u64 bits = SLOT(word / 4 * blocks + row / 8, row % 8 * 4 + word % 4);
            out[row][k] = element(kind, bits >> 16 * (k % packed));
        }
}

// Fills rows of `out` from shared memory, as a descriptor lays them out in 8x16-byte cores.
static void from_shared(Warp *w, u64 descriptor, int kind, int transposed, int first, int rows,
                        float out[][16]) {
    u32 start = (descriptor & 0x3FFF) << 4, leading = (descriptor >> 16 & 0x3FFF) << 4;
    u32 stride = (descriptor >> 32 & 0x3FFF) << 4, size = kind == TF32 ? 4 : 2;
    u32 width = (u32[]){16, 128, 64, 32}[descriptor >> 62];
    if (width == 16) {  // without a swizzle, the two offsets change places in a transposed layout
        u32 other = transposed ? stride : leading;
        stride = transposed ? leading : stride, leading = other;
    }
    for (int row = 0; row < rows; row++)
        for (int k = 0; k < 32 / size; k++) {
            u32 line = transposed ? k : first + row, byte = size * (transposed ? first + row : k);
            u32 at = start + line / 8 * stride + line % 8 * width;
            at += byte / width * leading + byte % width;
            at ^= at >> 3 & (width - 16);
            void *found = load(w, row % 32, SHARED, at, size);
            out[row][k] = element(kind, size == 4 ? *(u32 *)found : *(u16 *)found);
        }
}

// The 16 rows of a times the transpose of b, plus the accumulator in `old` unless that is null.
static void multiply(Warp *w, s64 *slots, s64 *old, float a[][16], float b[][16], int columns,
                     int depth) {
    EACH {
        float sums[128];
        for (int n = 0; n < columns / 2; n++) {
            float *row = a[lane / 4 + n % 4 / 2 * 8], *column = b[n / 4 * 8 + lane % 4 * 2 + n % 2];
            double sum = old ? get_f32(w->slots[old[n]][lane]) : 0;
            for (int k = 0; k < depth; k++) sum += (double)row[k] * column[k];
            sums[n] = sum;
        }
        for (int n = 0; n < columns / 2; n++) R(n) = put_f32(sums[n]);
    }
}

void mma(Warp *w, s64 *slots, int kind, int depth) {
    float a[16][16], b[8][16];
    int b_count = depth / (kind == TF32 ? 4 : 8);
    from_registers(w, slots + 4, kind, 2, depth, a);
    from_registers(w, slots + 4 + 2 * b_count, kind, 1, depth, b);
    multiply(w, slots, slots + 4 + 3 * b_count, a, b, 8, depth);
}

// Each of a group's four warps computes 16 of the 64 rows.
void wgmma(Warp *w, s64 *slots, int kind, int columns, int a_in_registers) {
    float a[16][16], b[256][16];
    int depth = kind == TF32 ? 8 : 16, first = columns / 2;
    int second = first + (a_in_registers ? 4 : 1), flags = second + 4;
    if (SLOT(second + 2, 0) != 1 || SLOT(second + 3, 0) != 1) fail(w, 0, "a negated wgmma");
    if (a_in_registers)
        from_registers(w, slots + first, kind, 2, depth, a);
    else
        from_shared(w, SLOT(first, 0), kind, kind != TF32 && SLOT(flags++, 0), w->number % 4 * 16,
                    16, a);
    from_shared(w, SLOT(second, 0), kind, kind != TF32 && SLOT(flags, 0), 0, columns, b);
    multiply(w, slots, SLOT(second + 1, 0) & 1 ? slots : 0, a, b, columns, depth);
}
