// The number formats, roundings and bit fields that C lacks.
#include <algorithm>
#include <cfenv>
#include <cmath>

#include "kernel.h"

namespace {

struct Format {
  int exponent_bits, fraction_bits;
  // The bits of the largest finite value.
  u32 largest;

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  int sign_shift() const { return exponent_bits + fraction_bits; }
  // What a double has more of: bits in its fraction, and bias, in units of this format's last place.
  int dropped_bits() const { return 52 - fraction_bits; }
  u64 rebias() const { return u64(1023 - bias()) << fraction_bits; }
  u32 nan() const { return (1u << sign_shift()) - 1; }
};

// In the order of their names in kernel.h. E4M3 has no infinity, so the value past its largest is NaN.
constexpr Format kFormats[] = {{5, 10, 0x7bff}, {8, 7, 0x7f7f},   {4, 3, 0x7e},
                               {5, 2, 0x7b},    {8, 10, 0x3fbff}, {8, 23, 0x7f7fffff}};
constexpr int kTf32Shift = 13;

f64 power_of_two(int exponent) { return r64{.u = u64(exponent + 1023) << 52}.f; }

}  // namespace

f64 kh_decode(u64 bits, u32 name) {
  switch (name) {
    case KH_BF16:
      return r32{.u = u32(bits << 16)}.f;
    case KH_TF32:
      return r32{.u = u32(bits >> kTf32Shift << kTf32Shift)}.f;
    case KH_F32:
      return r32{.u = u32(bits)}.f;
    case KH_S8:
      return s8(bits);
    case KH_U8:
      return u8(bits);
    case KH_S32:
      return s32(bits);
  }
  const Format format = kFormats[name];
  const u32 magnitude = bits & format.nan(), exponent = std::max(1u, magnitude >> format.fraction_bits);
  if (magnitude >> format.fraction_bits && magnitude <= format.largest) [[likely]] {
    const u64 sign = bits >> format.sign_shift() << 63;
    return r64{.u = sign | (magnitude + format.rebias()) << format.dropped_bits()}.f;
  }
  f64 value = (magnitude - ((exponent - 1) << format.fraction_bits)) *
              power_of_two(exponent - format.bias() - format.fraction_bits);
  if (magnitude > format.largest) value = magnitude == format.largest + 1 && name != KH_E4M3 ? INFINITY : NAN;
  return bits >> format.sign_shift() & 1 ? -value : value;
}

u64 kh_encode(f64 value, u32 name, u32 rounding, u32 saturates) {
  const Format format = kFormats[name];
  const int shift = name == KH_TF32 ? kTf32Shift : 0;
  if (rounding == KH_RN) [[likely]] {
    const u64 bits = r64{.f = value}.u, size = bits << 1 >> 1, half = 1ul << (format.dropped_bits() - 1);
    const u64 rounded =
        ((size + half - 1 + (size >> format.dropped_bits() & 1)) >> format.dropped_bits()) - format.rebias();
    // Anything but a normal number, or zero, takes the long way.
    const bool is_normal = rounded > 1u << format.fraction_bits && rounded <= format.largest;
    if (is_normal || !size) return (bits >> 63 << format.sign_shift() | (size ? rounded : 0)) << shift;
  }
  if (std::isnan(value)) return u64(format.nan()) << shift;
  const bool is_negative = std::signbit(value);
  const bool goes_up = rounding == (is_negative ? KH_RM : KH_RP);
  const bool goes_down = rounding == KH_RZ || rounding == (is_negative ? KH_RP : KH_RM);
  const f64 size = std::min(std::fabs(value), 1e300);
  const int exponent = std::max(1 - format.bias(), int(r64{.f = size}.u >> 52) - 1023);
  const f64 units = size * power_of_two(format.fraction_bits - exponent);
  const u64 whole = goes_up              ? std::ceil(units)
                    : goes_down          ? std::floor(units)
                    : rounding == KH_RNA ? std::round(units)
                                         : std::rint(units);
  // A fraction that rounds up to a power of two carries into the exponent by itself.
  const u64 magnitude = (u64(exponent + format.bias() - 1) << format.fraction_bits) + whole;
  const u64 limit = format.largest + !(saturates || (goes_down && !std::isinf(value)));
  return (u64(is_negative) << format.sign_shift() | std::min(magnitude, limit)) << shift;
}

void kh_set_rounding(u32 rounding) {
  constexpr int kModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  std::fesetround(kModes[rounding]);
}

u32 kh_permute(u32 low, u32 high, u32 selector) {
  u32 result = 0;
  for (int byte = 0; byte < 4; ++byte, selector >>= 4) {
    const s8 chosen = (u64(high) << 32 | low) >> (selector & 7) * 8;
    result |= u32(u8(selector & 8 ? chosen >> 7 : chosen)) << byte * 8;
  }
  return result;
}

u64 kh_extract_bits(u64 value, u32 start, u32 length, u32 width, u32 is_signed) {
  start &= 0xff;
  length &= 0xff;
  const bool sign = is_signed && length && value >> std::min(start + length - 1, width - 1) & 1;
  const u32 taken = start < width ? std::min(length, width - start) : 0;
  const u64 mask = taken < 64 ? (1ul << taken) - 1 : ~0ul;
  return (value >> start % 64 & mask) | (sign ? ~mask : 0);
}

u64 kh_insert_bits(u64 field, u64 value, u32 start, u32 length, u32 width) {
  if ((start &= 0xff) >= width) return value;
  const u64 mask = kh_extract_bits(~0ul, 0, length, 64, false) << start;
  return (value & ~mask) | (field << start & mask);
}

u64 kh_reverse_bits(u64 value, u32 width) {
  u64 result = 0;
  for (u32 bit = 0; bit < width; ++bit) result = result << 1 | (value >> bit & 1);
  return result;
}
