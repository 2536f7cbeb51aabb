// What a slim library hands to the glue, which registers its operators with the real dispatcher.
#pragma once

#include <typeinfo>

namespace kh {

// Converts one C++ type from the dispatcher's values, or to them.
struct ArgumentType;
struct ResultType;

// Instantiated in the glue. A type that it lacks sends the build to the real headers.
template <typename T>
const ArgumentType* argument_type();
template <typename T>
const ResultType* result_type();

struct Kernel {
  void (*function)();
  // Calls `function` on converted arguments, and pushes its results.
  void (*invoke)(void (*function)(), void** arguments, void* stack);
  const std::type_info* signature;
  // Each list ends with null.
  const ArgumentType* const* arguments;
  const ResultType* const* results;
};

#define KH_DISPATCH_KEYS(each)                                                                          \
  each(CPU) each(CUDA) each(Meta) each(Autograd) each(AutogradCPU) each(AutogradCUDA) each(AutocastCPU) \
      each(AutocastCUDA) each(CompositeImplicitAutograd) each(CompositeExplicitAutograd)
#define KH_ENUMERATOR(name) name,
enum class Key { KH_DISPATCH_KEYS(KH_ENUMERATOR) kNone };

enum class LibraryKind { kDefinition, kFragment, kImplementation };

void push_result(const ResultType* type, const void* value, void* stack);
void* open_library(LibraryKind kind, const char* name, Key key, const char* file, unsigned line);
void close_library(void* library);
void define_operator(void* library, const char* schema, const Kernel* kernel);
void implement_operator(void* library, const char* name, const c10::DeviceType* device, const Kernel& kernel);
void set_python_module(void* library, const char* module, const char* context);

}  // namespace kh
