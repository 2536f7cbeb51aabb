// What translated kernels call. This is C, because each kernel includes it and must compile quickly.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long u64;
typedef unsigned __int128 u128;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long s64;
typedef __int128 s128;
typedef float f32;
typedef double f64;

// Registers, by width. PTX lets any instruction read one as any type.
typedef union {
  u8 u;
  s8 s;
} r8;
typedef union {
  u16 u;
  s16 s;
} r16;
typedef union {
  u32 u;
  s32 s;
  f32 f;
} r32;
typedef union {
  u64 u;
  s64 s;
  f64 f;
} r64;

// A device address is a host address with this bit set, so that host code which follows one crashes.
#define KH_DEVICE_BIT (1ul << 54)
// Where shared and local memory lie among generic addresses.
#define KH_SHARED_WINDOW (1ul << 56)
#define KH_LOCAL_WINDOW (1ul << 57)
// The address of the first byte of each.
#define KH_FIRST_BYTE 1024u

// An access is described by its site, shifted left by eight, and by these.
enum { KH_GENERIC, KH_GLOBAL, KH_SHARED, KH_LOCAL, KH_VOLATILE = 4, KH_LISTENS = 8 };
enum { KH_F16, KH_BF16, KH_E4M3, KH_E5M2, KH_TF32, KH_F32, KH_F64, KH_S8, KH_U8, KH_S32 };
enum { KH_RN, KH_RZ, KH_RM, KH_RP, KH_RNA };
enum { KH_UP, KH_DOWN, KH_BFLY, KH_IDX };
enum {
  // These end a launch.
  KH_OUTSIDE_READ,
  KH_OUTSIDE_WRITE,
  KH_MISALIGNED,
  KH_MISALIGNED_MATRIX,
  KH_SKIPPED_BARRIER,
  KH_TRAP,
  KH_UNSUPPORTED,
  KH_TOO_LONG,
  // These are failures too. The launch goes on, since an overrun that comes later may be their cause.
  KH_LOST_UPDATE,
  KH_CONTESTED_READ,
  KH_UNORDERED,
  // These do harm only if the value matters.
  KH_RACE,
  KH_BLOCK_RACE,
  KH_EARLY_WRITE,
  KH_EARLY_BLOCK_WRITE,
  KH_UNSET_READ,
  KH_WARP_RACE,
  KH_PARTIAL_BARRIER,
  KH_ABSENT_LANE,
  KH_FAULT_KINDS
};

typedef struct {
  u32 tid[3], ctaid[3], ntid[3], nctaid[3];
  u32 laneid, warpid, dynamic_smem_size;
} Ids;

// Each core has its own. This model makes an access as cheap as that of a global.
#define KH_PER_CORE __thread __attribute__((tls_model("initial-exec")))
// The thread that is running.
extern KH_PER_CORE Ids* kh_ids;
extern KH_PER_CORE s64 kh_steps_left;
void kh_tick(void);
#define KH_COUNT(steps) \
  if ((kh_steps_left -= (steps)) < 0) kh_tick()

void kh_stop(u32 kind, u32 site) __attribute__((noreturn));
void kh_exit(void) __attribute__((noreturn));

const void* kh_read(u64 address, u32 size, u32 how);
void kh_write(u64 address, const void* value, u32 size, u32 how);
void* kh_atomic(u64 address, u32 size, u32 how);
void kh_fence(u32 is_device_wide);
void kh_copy_async(u64 to, u64 from, u32 size, u32 read_size, u32 site);
void kh_commit_copies(void);
void kh_wait_for_copies(u32 groups_left);

// Returns how many threads came with a true predicate, and in the upper half how many came.
u32 kh_barrier(u32 id, u32 count, u32 waits, u32 predicate, u32 site);
void kh_sync_warp(u32 mask, u32 site);
// Lets the warp's other lanes catch up with this site.
void kh_wait_in_lockstep(u32 site);
// The upper half of the result says whether the source lane was in range.
u64 kh_shuffle(u32 mode, u32 value, u32 lane, u32 clamp, u32 mask, u32 site);
// Gives each lane's value, and returns the lanes that took part. A mask of 0 takes whichever lanes come.
u32 kh_gather(u64 value, u64* values, u32 mask, u32 site);
u32 kh_lanes_with(u64 value, u64 wanted, u32 mask, u32 site);

typedef struct {
  u32 m, n, k, a, b, c, d;
} Product;
void kh_mma(Product product, const u32* a, const u32* b, const u32* c, u32* d, u32 site);
void kh_move_matrices(u32 is_store, u32 count, u32 transposes, u64 row, u32* registers, u32 how);
u32 kh_transpose(u32 value, u32 site);

typedef struct {
  u32 rows, columns, format, registers, is_accumulator;
} Fragment;
void kh_move_fragment(u32 is_store, Fragment fragment, u64 address, u32 row_step, u32 column_step,
                      u32* registers, u32 how);
void kh_wmma(const Fragment* fragments, const u32* a, const u32* b, const u32* c, u32* d, u32 site);

f64 kh_decode(u64 bits, u32 format);
u64 kh_encode(f64 value, u32 format, u32 rounding, u32 saturates);
void kh_set_rounding(u32 rounding);
static inline f32 kh_flush(f32 value) { return __builtin_fabsf(value) < 0x1p-126f ? value * 0 : value; }
u32 kh_permute(u32 low, u32 high, u32 selector);
u64 kh_extract_bits(u64 value, u32 start, u32 length, u32 width, u32 is_signed);
u64 kh_insert_bits(u64 field, u64 value, u32 start, u32 length, u32 width);
u64 kh_reverse_bits(u64 value, u32 width);

#ifdef __cplusplus
}
#endif
