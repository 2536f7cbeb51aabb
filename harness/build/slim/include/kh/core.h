// The slim stand-in for torch's C++ API.
//
// Each class here has the name and the size of the real one, and nothing inside. Its methods are
// declared by the files under "pasted/", which each build copies from the real headers, for the
// names that its source uses. The glue library defines them, under the same mangled names.
// Only templates are written out here. layout.h holds both sides to the same sizes.
#pragma once
#pragma GCC system_header

#include <torch/headeronly/macros/Macros.h>

#include <initializer_list>
#include <iosfwd>
#include <optional>
#include <type_traits>
#include <utility>

namespace c10 {
struct BFloat16;
struct Half;
using DeviceIndex = int8_t;
}  // namespace c10

namespace at {
using namespace c10;
class Tensor;
class TensorBase;
}  // namespace at

namespace torch {
using namespace at;
}

#include "pasted/constants.h"

// Each of these needs the one before it.
// clang-format off
#include "kh/errors.h"
#include "kh/array_ref.h"
#include "kh/values.h"
#include "kh/tensor.h"
#include "kh/dispatch.h"
// clang-format on
