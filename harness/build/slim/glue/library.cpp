// Registers a slim library's operators as boxed kernels, with the schemas and signatures that torch would
// infer, so that the dispatcher accepts and refuses the same ones. That takes two private constructors.
#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include "kh/operators.h"

namespace kh {

using c10::detail::infer_schema::ArgumentDef;

struct ArgumentType {
  ArgumentDef definition;
  std::shared_ptr<void> (*convert)(c10::IValue& value);
};

struct ResultType {
  ArgumentDef definition;
  c10::IValue (*convert)(const void* value);
};

namespace {

template <typename T>
constexpr ArgumentDef kDefinition(&c10::getTypePtrCopy<T>, &c10::getFakeTypePtrCopy<T>);

template <typename T>
struct Converted {
  using Converter = c10::impl::ivalue_to_arg<T, false>;
  explicit Converted(c10::IValue& given) : owner(Converter::call(given)), value(owner) {}
  // An ArrayRef points into it.
  std::decay_t<decltype(Converter::call(std::declval<c10::IValue&>()))> owner;
  T value;
};

template <typename Type>
std::vector<ArgumentDef> definitions(const Type* const* types) {
  std::vector<ArgumentDef> found;
  for (; *types; ++types) found.push_back((*types)->definition);
  return found;
}

struct BoxedKernel : c10::OperatorKernel {
  explicit BoxedKernel(const Kernel& kernel) : kernel(kernel), arity(definitions(kernel.arguments).size()) {}

  void operator()(const c10::OperatorHandle&, c10::DispatchKeySet, torch::jit::Stack* stack) {
    c10::SmallVector<std::shared_ptr<void>, 16> owners;
    c10::SmallVector<void*, 16> values;
    for (size_t number = 0; number < arity; ++number) {
      owners.push_back(kernel.arguments[number]->convert(torch::jit::peek(*stack, number, arity)));
      values.push_back(owners.back().get());
    }
    torch::jit::drop(*stack, arity);
    kernel.invoke(kernel.function, values.data(), stack);
  }

  Kernel kernel;
  size_t arity;
};

torch::CppFunction function_of(const Kernel& kernel) {
  return {c10::KernelFunction::makeFromBoxedKernel(
              c10::BoxedKernel::makeFromFunctor(std::make_unique<BoxedKernel>(kernel))),
          c10::impl::CppSignature(std::type_index(*kernel.signature)),
          std::make_unique<c10::FunctionSchema>(c10::detail::infer_schema::make_function_schema(
              definitions(kernel.arguments), definitions(kernel.results)))};
}

torch::Library& real(void* library) { return *static_cast<torch::Library*>(library); }

}  // namespace

template <typename T>
const ArgumentType* argument_type() {
  static const ArgumentType type{kDefinition<T>, [](c10::IValue& value) {
                                   const auto converted = std::make_shared<Converted<T>>(value);
                                   return std::shared_ptr<void>(converted, &converted->value);
                                 }};
  return &type;
}

template <typename T>
const ResultType* result_type() {
  static const ResultType type{kDefinition<T>,
                               [](const void* value) { return c10::IValue(*static_cast<const T*>(value)); }};
  return &type;
}

#define KH_ARGUMENT(...) template const ArgumentType* argument_type<__VA_ARGS__>();
#define KH_BOTH(...) KH_ARGUMENT(__VA_ARGS__) template const ResultType* result_type<__VA_ARGS__>();
#define KH_PLAIN_AND_OPTIONAL(...) KH_BOTH(__VA_ARGS__) KH_ARGUMENT(std::optional<__VA_ARGS__>)
KH_PLAIN_AND_OPTIONAL(at::Tensor)
KH_PLAIN_AND_OPTIONAL(int64_t)
KH_PLAIN_AND_OPTIONAL(double)
KH_PLAIN_AND_OPTIONAL(bool)
KH_PLAIN_AND_OPTIONAL(c10::ScalarType)
KH_BOTH(std::string)
KH_BOTH(std::vector<at::Tensor>)
KH_BOTH(std::vector<int64_t>)
KH_ARGUMENT(c10::IntArrayRef)
KH_ARGUMENT(at::TensorList)

void push_result(const ResultType* type, const void* value, void* stack) {
  static_cast<torch::jit::Stack*>(stack)->push_back(type->convert(value));
}

void* open_library(LibraryKind kind, const char* name, Key key, const char* file, unsigned line) {
  constexpr torch::Library::Kind kKinds[] = {torch::Library::DEF, torch::Library::FRAGMENT,
                                             torch::Library::IMPL};
#define KH_REAL_KEY(name) c10::DispatchKey::name,
  constexpr std::optional<c10::DispatchKey> kKeys[] = {KH_DISPATCH_KEYS(KH_REAL_KEY) std::nullopt};
  return new torch::Library(kKinds[int(kind)], name, kKeys[int(key)], file, line);
}

void close_library(void* library) { delete &real(library); }

void define_operator(void* library, const char* schema, const Kernel* kernel) {
  kernel ? real(library).def(schema, function_of(*kernel)) : real(library).def(schema);
}

void implement_operator(void* library, const char* name, const c10::DeviceType* device,
                        const Kernel& kernel) {
  real(library).impl(name, device ? torch::dispatch(*device, function_of(kernel)) : function_of(kernel));
}

void set_python_module(void* library, const char* module, const char* context) {
  real(library).set_python_module(module, context);
}

}  // namespace kh
