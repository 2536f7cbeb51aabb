// TORCH_CHECK and its kin, without <sstream>: the glue formats the message.
#pragma once

namespace kh {

enum class Failure { kCheck, kInternal, kIndex, kValue, kType, kNotImplemented };

class Message;

// Instantiated in the glue. A type that it lacks sends the build to the real headers.
template <typename T>
void append(Message& message, const T& value);

inline void append(Message& message, const char* text) { append<const char*>(message, text); }

[[noreturn]] void raise(Failure failure, const char* function, const char* file, int line,
                        const char* condition, void (*write)(Message&, const void*), const void* parts);

template <typename... Parts>
[[noreturn]] void fail(Failure failure, const char* function, const char* file, int line,
                       const char* condition, const Parts&... parts) {
  const auto write = [&](Message& message) { (append(message, parts), ...); };
  raise(
      failure, function, file, line, condition,
      [](Message& message, const void* writer) { (*static_cast<decltype(write)*>(writer))(message); },
      &write);
}

}  // namespace kh

#ifndef KH_GLUE

// A bare `if`, as in torch: the same code must compile, and the same must not.
#define KH_CHECK(failure, condition, ...)                                                        \
  if (!(condition)) {                                                                            \
    ::kh::fail(::kh::Failure::failure, __func__, __FILE__, __LINE__, #condition, ##__VA_ARGS__); \
  }

#define TORCH_CHECK(condition, ...) KH_CHECK(kCheck, condition, ##__VA_ARGS__)
#define TORCH_CHECK_INDEX(condition, ...) KH_CHECK(kIndex, condition, ##__VA_ARGS__)
#define TORCH_CHECK_VALUE(condition, ...) KH_CHECK(kValue, condition, ##__VA_ARGS__)
#define TORCH_CHECK_TYPE(condition, ...) KH_CHECK(kType, condition, ##__VA_ARGS__)
#define TORCH_CHECK_NOT_IMPLEMENTED(condition, ...) KH_CHECK(kNotImplemented, condition, ##__VA_ARGS__)
#define TORCH_INTERNAL_ASSERT(condition, ...) KH_CHECK(kInternal, condition, ##__VA_ARGS__)

#define AT_ERROR(...)                    \
  do {                                   \
    KH_CHECK(kCheck, false, __VA_ARGS__) \
  } while (false)

#define AT_ASSERT(...)                 \
  do {                                 \
    TORCH_INTERNAL_ASSERT(__VA_ARGS__) \
  } while (false)

#define AT_ASSERTM(condition, ...) AT_ASSERT(condition, __VA_ARGS__)

#endif
