// What the real AT_DISPATCH macros, which are pasted, expand to.
#pragma once

namespace kh {

template <c10::ScalarType kType>
struct CppType;

#define KH_CPP_TYPE(Name, Type)           \
  template <>                             \
  struct CppType<c10::ScalarType::Name> { \
    using type = Type;                    \
  };
KH_CPP_TYPE(Bool, bool)
KH_CPP_TYPE(Byte, uint8_t)
KH_CPP_TYPE(Char, int8_t)
KH_CPP_TYPE(Short, int16_t)
KH_CPP_TYPE(Int, int)
KH_CPP_TYPE(Long, int64_t)
KH_CPP_TYPE(Half, c10::Half)
KH_CPP_TYPE(BFloat16, c10::BFloat16)
KH_CPP_TYPE(Float, float)
KH_CPP_TYPE(Double, double)

}  // namespace kh

namespace c10 {
const char* toString(ScalarType type);
}

namespace torch::headeronly {
using c10::ScalarType;
using c10::toString;
namespace impl {
template <ScalarType kType>
using ScalarTypeToCPPTypeT = typename kh::CppType<kType>::type;
}
}  // namespace torch::headeronly

namespace detail {
inline c10::ScalarType scalar_type(c10::ScalarType type) { return type; }
}  // namespace detail

namespace at {
constexpr bool should_include_kernel_dtype(const char*, ScalarType) { return true; }
}  // namespace at
