// Dtypes, devices, scalars and tensor options.
#pragma once

namespace c10 {
class Scalar;
struct Device;
struct TensorOptions;
}  // namespace c10

namespace kh {
c10::Scalar scalar_from_bool(bool value);
template <typename T>
T scalar_to(const c10::Scalar& scalar);
}  // namespace kh

namespace caffe2 {

using namespace c10;

class TypeMeta {
 public:
#include "pasted/TypeMeta.h"
 private:
  uint16_t opaque_;
};

}  // namespace caffe2

namespace c10 {

struct Device {
  using Type = DeviceType;
#include "pasted/Device.h"
 private:
  int8_t opaque_[2];
};

class Scalar {
 public:
  template <typename T, std::enable_if_t<std::is_same_v<T, bool>, bool>* = nullptr>
  Scalar(T value) : Scalar(kh::scalar_from_bool(value)) {}
  template <typename T>
  T to() const {
    return kh::scalar_to<T>(*this);
  }
#include "pasted/Scalar.h"
 private:
  alignas(16) char opaque_[32];
};

struct TensorOptions {
  TensorOptions(Device where) : TensorOptions(TensorOptions().device(where)) {}
  template <typename... Arguments,
            typename = std::enable_if_t<std::is_constructible_v<Device, Arguments&&...>>>
  TensorOptions(Arguments&&... arguments) : TensorOptions(Device(std::forward<Arguments>(arguments)...)) {}
  template <typename... Arguments>
  TensorOptions device(Arguments&&... arguments) const noexcept {
    return device(std::optional<Device>(std::in_place, std::forward<Arguments>(arguments)...));
  }
  template <typename T>
  TensorOptions& dtype();
#include "pasted/TensorOptions.h"
 private:
  uint16_t opaque_[4];
};

template <typename T>
TensorOptions dtype() {
  return TensorOptions().dtype<T>();
}

}  // namespace c10
