// Tensors, and the types that only complete the overloads of their operators.
#pragma once

namespace c10 {
template <typename T>
class IListRef;
}

namespace kh {
void make_tensor_list(void* list, c10::ArrayRef<at::Tensor> tensors);
}

namespace at {

using TensorList = ArrayRef<Tensor>;
using ITensorListRef = IListRef<Tensor>;

struct Dimname {
 private:
  explicit Dimname(const Dimname*);
};
using DimnameList = ArrayRef<Dimname>;

struct Generator {
  Generator(const Generator&);
  ~Generator();

 private:
  void* opaque_;
};

class DeprecatedTypeProperties {
 public:
#include "pasted/DeprecatedTypeProperties.h"
 private:
  alignas(4) char opaque_[8];
};

class TensorBase {
 public:
  TensorBase();
  TensorBase(const TensorBase&);
  TensorBase(TensorBase&&) noexcept;
  ~TensorBase() noexcept;
#include "pasted/TensorBase.h"
 private:
  void* opaque_;
};

class Tensor : public TensorBase {
 public:
  Tensor() = default;
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) = default;
  template <typename T>
  T* data() const;
#include "pasted/Tensor.h"
};

}  // namespace at

namespace c10 {

template <typename T>
class IListRef {
 public:
  IListRef(const ArrayRef<T>& tensors) { kh::make_tensor_list(opaque_, tensors); }
  IListRef(const std::initializer_list<T>& tensors) : IListRef(ArrayRef<T>(tensors)) {}
  template <typename Range, typename = std::enable_if_t<std::is_constructible_v<ArrayRef<T>, Range>>>
  IListRef(Range&& tensors) : IListRef(static_cast<const ArrayRef<T>&>(ArrayRef<T>(tensors))) {}

 private:
  void* opaque_[3];
};

}  // namespace c10
