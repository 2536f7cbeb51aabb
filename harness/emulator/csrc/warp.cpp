// The instructions that a warp's lanes execute together: shuffles, votes and matrix products.
#include <cmath>
#include <cstring>

#include "executor.h"

namespace {

u32 bytes_of(u32 format) {
  switch (format) {
    case KH_F16:
    case KH_BF16:
      return 2;
    case KH_TF32:
    case KH_F32:
    case KH_S32:
      return 4;
    default:
      return 1;
  }
}

inline f64 element(const u32* registers, u32 number, u32 format) {
  if (format == KH_F32) return r32{.u = registers[number]}.f;
  const u32 offset = number * bytes_of(format);
  return kh_decode(registers[offset / 4] >> offset % 4 * 8, format);
}

void set_element(u32* registers, u32 number, u32 format, f64 value) {
  if (format == KH_F32) return void(registers[number] = r32{.f = f32(value)}.u);
  const u64 bits = format == KH_S32 ? s64(value) : kh_encode(value, format, KH_RN, false);
  memcpy(reinterpret_cast<char*>(registers) + number * bytes_of(format), &bits, bytes_of(format));
}

void exchange_all(const u32* offered, u32 words, u32 site) {
  if (exchange(kAllLanes, offered, words, site) != kAllLanes) kh_stop(KH_UNSUPPORTED, site);
}

// Offer two operands, and return where the second starts in each lane's words.
u32 exchange_operands(const u32* a, u32 a_words, const u32* b, u32 b_words, u32 site) {
  u32 offered[kExchangedWords];
  memcpy(offered, a, 4 * a_words);
  memcpy(offered + a_words, b, 4 * b_words);
  exchange_all(offered, a_words + b_words, site);
  return a_words;
}

u32 element_count(Fragment fragment) { return fragment.registers * 4 / bytes_of(fragment.format); }

// Return the position, row by row, of a lane's element. The layout is unspecified, but kernels have come to
// rely on that of a 16 by 16 accumulator.
u32 position_of(Fragment fragment, u32 lane, u32 number) {
  if (fragment.is_accumulator && fragment.rows == 16) {
    return (lane / 4 + (number & 2) * 4) * 16 + lane % 4 * 2 + (number & 1) + (number & 4) * 2;
  }
  return (lane * element_count(fragment) + number) % (fragment.rows * fragment.columns);
}

}  // namespace

void kh_sync_warp(u32 mask, u32 site) { exchange(mask, nullptr, 0, site); }

u64 kh_shuffle(u32 mode, u32 value, u32 operand, u32 clamp, u32 mask, u32 site) {
  const u32 present = exchange(mask, &value, 1, site);
  const s32 lane = self().laneid, offset = operand & 31, segment = clamp >> 8 & 31;
  const s32 bound = (lane & segment) | (clamp & 31 & ~segment);
  const s32 sources[] = {lane - offset, lane + offset, lane ^ offset, (lane & segment) | (offset & ~segment)};
  const s32 source = sources[mode];
  if (mode == KH_UP ? source < bound : source > bound) return value;
  if (present >> source & 1) return 1ul << 32 | core->exchanged[source][0];
  report(KH_ABSENT_LANE, {.site = site});
  return 1ul << 32;
}

u32 kh_gather(u64 value, u64* values, u32 mask, u32 site) {
  const u32 words[] = {u32(value), u32(value >> 32)}, present = exchange(mask, words, 2, site);
  for (u32 lane = 0; lane < kWarp; ++lane) memcpy(values + lane, core->exchanged[lane], 8);
  return present;
}

u32 kh_lanes_with(u64 value, u64 wanted, u32 mask, u32 site) {
  u64 values[kWarp];
  u32 lanes = kh_gather(value, values, mask, site);
  for (u32 lane = 0; lane < kWarp; ++lane) lanes &= ~(u32(values[lane] != wanted) << lane);
  return lanes;
}

void kh_mma(Product product, const u32* a, const u32* b, const u32* c, u32* d, u32 site) {
  // Each register holds neighbours along k, and four lanes hold a row's or a column's.
  const u32 packed = 4 / bytes_of(product.a), steps = product.k / (4 * packed), halves = product.m / 8;
  const u32 own = steps * packed, lane = self().laneid;
  // A lane offers its part of each row, and then that of a column, as floats.
  r32 offered[kExchangedWords];
  for (u32 number = 0; number < own; ++number) {
    for (u32 half = 0; half < halves; ++half) {
      offered[half * own + number].f =
          element(a + number / packed * halves + half, number % packed, product.a);
    }
    offered[halves * own + number].f = element(b, number, product.b);
  }
  exchange_all(&offered->u, (halves + 1) * own, site);
  for (u32 number = 0; number < 2 * halves; ++number) {
    f64 sum = element(c, number, product.c);
    for (u32 holder = 0; holder < 4; ++holder) {
      const u32* row = core->exchanged[lane / 4 * 4 + holder] + number / 2 * own;
      const u32* column = core->exchanged[(lane % 4 * 2 + number % 2) * 4 + holder] + halves * own;
      for (u32 k = 0; k < own; ++k) sum += f64(r32{.u = row[k]}.f) * r32{.u = column[k]}.f;
    }
    set_element(d, number, product.d, sum);
  }
  kh_steps_left -= 20 * product.k;
}

void kh_move_matrices(u32 is_store, u32 count, u32 transposes, u64 row, u32* registers, u32 how) {
  const u32 offered[] = {u32(row), u32(row >> 32)}, lane = self().laneid;
  if (lane < 8 * count && row % 16) report(KH_MISALIGNED, {.site = how >> 8, .size = 16, .space = KH_SHARED});
  exchange_all(offered, 2, how >> 8);
  for (u32 half = 0; half < 2 * count; ++half) {
    const u32 across = lane / 4, along = lane % 4 * 2 + half % 2;
    u64 address;
    memcpy(&address, core->exchanged[half / 2 * 8 + (transposes ? along : across)], 8);
    address += 2 * (transposes ? across : along);
    u16* value = reinterpret_cast<u16*>(registers) + half;
    is_store ? kh_write(address, value, 2, how) : void(memcpy(value, kh_read(address, 2, how), 2));
  }
  // The instruction is whole before any lane goes on.
  kh_sync_warp(kAllLanes, how >> 8);
}

u32 kh_transpose(u32 value, u32 site) {
  exchange_all(&value, 1, site);
  const u32 lane = self().laneid, shift = lane / 4 % 2 * 16, holder = lane % 4 * 8 + lane / 8;
  return (core->exchanged[holder][0] >> shift & 0xffff) | core->exchanged[holder + 4][0] >> shift << 16;
}

void kh_move_fragment(u32 is_store, Fragment fragment, u64 address, u32 row_step, u32 column_step,
                      u32* registers, u32 how) {
  const u32 size = bytes_of(fragment.format);
  const u32 stride_bytes = (row_step == 1 ? column_step : row_step) * size;
  if ((address | stride_bytes) % 16) report(KH_MISALIGNED_MATRIX, {.site = how >> 8, .size = stride_bytes});
  exchange_all(nullptr, 0, how >> 8);
  for (u32 number = 0; number < element_count(fragment); ++number) {
    const u64 position = position_of(fragment, self().laneid, number);
    const u64 at =
        address + (position / fragment.columns * row_step + position % fragment.columns * column_step) * size;
    char* value = reinterpret_cast<char*>(registers) + number * size;
    is_store ? kh_write(at, value, size, how) : void(memcpy(value, kh_read(at, size, how), size));
  }
  kh_sync_warp(kAllLanes, how >> 8);
}

void kh_wmma(const Fragment* fragments, const u32* a, const u32* b, const u32* c, u32* d, u32 site) {
  const Fragment left = fragments[0], right = fragments[1], result = fragments[3];
  const u32 b_start = exchange_operands(a, left.registers, b, right.registers, site);
  const auto at = [](Fragment fragment, u32 start, u32 position) {
    const u32 count = element_count(fragment);
    return element(core->exchanged[position / count] + start, position % count, fragment.format);
  };
  for (u32 number = 0; number < element_count(result); ++number) {
    const u32 position = position_of(result, self().laneid, number);
    f64 sum = element(c, number, fragments[2].format);
    for (u32 k = 0; k < left.columns; ++k) {
      sum += at(left, 0, position / result.columns * left.columns + k) *
             at(right, b_start, k * right.columns + position % result.columns);
    }
    set_element(d, number, result.format, sum);
  }
  kh_steps_left -= 40 * left.columns;
}
