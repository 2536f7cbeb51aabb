// Stands in for torch/library.h: TORCH_LIBRARY over plain functions and lambdas without captures.
#pragma once
#pragma GCC system_header

#include "kh/operators.h"

namespace kh {

// The dispatcher lets a kernel change no argument but a tensor.
template <typename T>
constexpr bool kIsArgument =
    !std::is_reference_v<T> || std::is_same_v<T, const std::decay_t<T>&> || std::is_same_v<T, at::Tensor&>;

template <typename T, typename = void>
struct Results {
  static_assert(!std::is_reference_v<T> || std::is_same_v<T, at::Tensor&>);
  static const ResultType* const* types() {
    static const ResultType* const list[] = {result_type<std::decay_t<T>>(), nullptr};
    return list;
  }
  static void push(const T& value, void* stack) { push_result(types()[0], &value, stack); }
};

template <>
struct Results<void> {
  static const ResultType* const* types() {
    static const ResultType* const list[] = {nullptr};
    return list;
  }
};

// A std::pair has a tuple size too, and is no result.
template <template <typename...> class Tuple, typename... Items>
struct Results<Tuple<Items...>, std::enable_if_t<std::is_same_v<Tuple<Items...>, std::tuple<Items...>>>> {
  static const ResultType* const* types() {
    static const ResultType* const list[] = {result_type<Items>()..., nullptr};
    return list;
  }
  static void push(const Tuple<Items...>& tuple, void* stack) {
    push(tuple, stack, std::index_sequence_for<Items...>());
  }
  template <size_t... kPositions>
  static void push(const Tuple<Items...>& tuple, void* stack, std::index_sequence<kPositions...>) {
    using std::get;
    (push_result(types()[kPositions], &get<kPositions>(tuple), stack), ...);
  }
};

template <typename Result, typename... Parameters, size_t... kPositions>
Kernel kernel_of(Result (*function)(Parameters...), std::index_sequence<kPositions...>) {
  static_assert((kIsArgument<Parameters> && ...));
  static const ArgumentType* const arguments[] = {argument_type<std::decay_t<Parameters>>()..., nullptr};
  const auto invoke = [](void (*erased)(), void** values, void* stack) {
    const auto call = [&]() -> Result {
      return reinterpret_cast<Result (*)(Parameters...)>(erased)(
          *static_cast<std::decay_t<Parameters>*>(values[kPositions])...);
    };
    if constexpr (std::is_void_v<Result>) {
      call();
    } else {
      Results<Result>::push(call(), stack);
    }
  };
  return {reinterpret_cast<void (*)()>(function), invoke, &typeid(Result(Parameters...)), arguments,
          Results<Result>::types()};
}

// The dispatcher refuses a noexcept function, so that must not be converted to a plain one.
template <typename Result, typename... Parameters>
void kernel_of(Result (*function)(Parameters...) noexcept) = delete;

template <typename Result, typename... Parameters>
Kernel kernel_of(Result (*function)(Parameters...)) {
  return kh::kernel_of(function, std::index_sequence_for<Parameters...>());
}

class Library {
 public:
  Library(LibraryKind kind, void (*fill)(Library&), const char* name, Key key, const char* file,
          unsigned line)
      : library_(open_library(kind, name, key, file, line)) {
    fill(*this);
  }
  Library(const Library&) = delete;
  ~Library() { close_library(library_); }

  Library& def(const char* schema) & {
    define_operator(library_, schema, nullptr);
    return *this;
  }

  template <typename Function>
  Library& def(const char* schema, Function&& function) & {
    const Kernel kernel = kh::kernel_of(+function);
    define_operator(library_, schema, &kernel);
    return *this;
  }

  template <typename Function>
  Library& impl(const char* name, Function&& function) & {
    implement_operator(library_, name, nullptr, kh::kernel_of(+function));
    return *this;
  }

  template <typename Function>
  Library& impl(const char* name, c10::DeviceType device, Function&& function) & {
    implement_operator(library_, name, &device, kh::kernel_of(+function));
    return *this;
  }

  Library& set_python_module(const char* module, const char* context = "") {
    kh::set_python_module(library_, module, context);
    return *this;
  }

 private:
  void* library_;
};

}  // namespace kh

namespace torch {
using Library = kh::Library;
}

#define KH_LIBRARY(kind, name, key, fill, variable)                                                         \
  static void fill(::kh::Library&);                                                                         \
  static ::kh::Library C10_CONCATENATE(fill, _object)(::kh::LibraryKind::kind, &fill, name, ::kh::Key::key, \
                                                      __FILE__, __LINE__);                                  \
  void fill(::kh::Library& variable)
#define KH_NUMBERED_LIBRARY(kind, name, key, number, variable) \
  KH_LIBRARY(kind, name, key, C10_CONCATENATE(kh_fill_library_, number), variable)

#define TORCH_LIBRARY(name, variable) \
  KH_LIBRARY(kDefinition, C10_STRINGIZE(name), kNone, TORCH_LIBRARY_init_##name, variable)
#define TORCH_LIBRARY_FRAGMENT(name, variable) \
  KH_NUMBERED_LIBRARY(kFragment, C10_STRINGIZE(name), kNone, __COUNTER__, variable)
#define TORCH_LIBRARY_IMPL(name, key, variable) \
  KH_NUMBERED_LIBRARY(kImplementation, C10_STRINGIZE(name), key, __COUNTER__, variable)
