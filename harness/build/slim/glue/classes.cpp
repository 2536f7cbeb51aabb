// Compiled with -fkeep-inline-functions, so that every inline method of these headers becomes a
// symbol that a slim build can link to. Nothing has to be listed.
#include <ATen/core/DeprecatedTypeProperties.h>
#include <ATen/core/IListRef.h>
#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>

#include "kh/layout.h"

#ifdef KH_WITH_CUDA
#include <c10/cuda/CUDAGuard.h>

static_assert(kh::laid_out<c10::cuda::CUDAStream>(16, 8, true));
static_assert(sizeof(c10::cuda::CUDAGuard) <= 64 && sizeof(c10::cuda::OptionalCUDAGuard) <= 64);
#endif

namespace kh {

// A defaulted member or a template is emitted only where something uses it.
template <typename T>
void use_special_members(T& value) {
  T copied(value), moved(std::move(value)), empty;
}
template void use_special_members(at::TensorBase&);
template void use_special_members(at::Generator&);

void use_assignment(at::TensorBase& target, const at::TensorBase& source) { target = source; }

static_assert(sizeof(c10::DeviceGuard) <= 64);
void use_guard(c10::Device device) { c10::DeviceGuard guard(device); }

#ifdef KH_WITH_CUDA
void use_guards() {
  c10::cuda::CUDAGuard guard(0);
  c10::cuda::OptionalCUDAGuard empty;
}
#endif

c10::Scalar scalar_from_bool(bool value) { return value; }

void make_tensor_list(void* list, at::TensorList tensors) { new (list) at::ITensorListRef(tensors); }

template <typename T>
T scalar_to(const c10::Scalar& scalar) {
  return scalar.to<T>();
}

}  // namespace kh

#define KH_INSTANTIATE(Type, Name)                       \
  template Type* at::Tensor::data<Type>() const;         \
  template Type kh::scalar_to<Type>(const c10::Scalar&); \
  template c10::TensorOptions& c10::TensorOptions::dtype<Type>();
AT_FORALL_SCALAR_TYPES_AND3(Bool, Half, BFloat16, KH_INSTANTIATE)
