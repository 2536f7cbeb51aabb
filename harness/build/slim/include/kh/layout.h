// Compiled against the real headers and against the slim ones. Where either fails, the slim way is off.
#pragma once

namespace kh {

// Whether a type travels in registers depends on its size and on how it is copied and destroyed.
template <typename T>
constexpr bool laid_out(size_t size, size_t alignment, bool trivial) {
  return sizeof(T) == size && alignof(T) == alignment &&
         (std::is_trivially_copy_constructible_v<T> && std::is_trivially_destructible_v<T>) == trivial;
}

static_assert(laid_out<at::Tensor>(8, 8, false));
static_assert(laid_out<at::Generator>(8, 8, false));
static_assert(laid_out<at::Scalar>(32, 16, false));
static_assert(laid_out<at::Device>(2, 1, true));
static_assert(laid_out<caffe2::TypeMeta>(2, 2, true));
static_assert(laid_out<at::TensorOptions>(8, 2, true));
static_assert(laid_out<at::DeprecatedTypeProperties>(8, 4, true));
static_assert(laid_out<at::IntArrayRef>(16, 8, true));
static_assert(laid_out<at::OptionalIntArrayRef>(24, 8, true));
static_assert(laid_out<at::ITensorListRef>(24, 8, true));
static_assert(std::is_same_v<at::DeviceIndex, int8_t>);

}  // namespace kh
