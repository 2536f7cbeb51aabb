// Views of arrays. The constructors match the real ones, since they decide which calls are ambiguous.
#pragma once

namespace c10 {

template <typename T>
class ArrayRef {
 public:
  using iterator = const T*;
  using const_iterator = const T*;
  using size_type = size_t;
  using value_type = T;

  constexpr ArrayRef() : first_(nullptr), count_(0) {}
  constexpr ArrayRef(const T& one) : first_(&one), count_(1) {}
  constexpr ArrayRef(const T* first, size_t count) : first_(first), count_(count) {}
  constexpr ArrayRef(const T* first, const T* last) : first_(first), count_(last - first) {}
  constexpr ArrayRef(const std::initializer_list<T>& list) : first_(list.begin()), count_(list.size()) {}
  template <size_t kCount>
  constexpr ArrayRef(const T (&array)[kCount]) : first_(array), count_(kCount) {}
  template <typename Range, typename Pointer = decltype(std::declval<Range>().data()),
            typename = std::enable_if_t<std::is_same_v<Pointer, T*> || std::is_same_v<Pointer, const T*>>>
  ArrayRef(const Range& range) : first_(range.data()), count_(range.size()) {}

  // Either would leave the view dangling.
  template <typename U>
  std::enable_if_t<std::is_same_v<U, T>, ArrayRef>& operator=(U&&) = delete;
  template <typename U>
  std::enable_if_t<std::is_same_v<U, T>, ArrayRef>& operator=(std::initializer_list<U>) = delete;

  constexpr iterator begin() const { return first_; }
  constexpr iterator end() const { return first_ + count_; }
  constexpr const T* data() const { return first_; }
  constexpr size_t size() const { return count_; }
  constexpr bool empty() const { return count_ == 0; }
  constexpr const T& operator[](size_t position) const { return first_[position]; }

  const T& at(size_t position) const {
    TORCH_CHECK(position < count_, "ArrayRef: index ", position, " is outside a list of ", count_);
    return first_[position];
  }
  const T& front() const { return at(0); }
  const T& back() const { return at(count_ - 1); }

  ArrayRef slice(size_t start, size_t count) const {
    TORCH_CHECK(start <= count_ && start + count <= count_, "ArrayRef: slice outside a list of ", count_);
    return ArrayRef(first_ + start, count);
  }
  ArrayRef slice(size_t start) const { return slice(start, count_ - start); }

  bool equals(ArrayRef other) const {
    bool same = count_ == other.count_;
    for (size_t i = 0; same && i < count_; ++i) same = first_[i] == other.first_[i];
    return same;
  }

#ifdef KH_HAS_VECTOR
  std::vector<T> vec() const { return std::vector<T>(begin(), end()); }
#endif

 private:
  const T* first_;
  size_t count_;
};

#define KH_COMPARISONS(Left, Right)          \
  template <typename T>                      \
  bool operator==(Left left, Right right) {  \
    return ArrayRef<T>(left).equals(right);  \
  }                                          \
  template <typename T>                      \
  bool operator!=(Left left, Right right) {  \
    return !ArrayRef<T>(left).equals(right); \
  }
KH_COMPARISONS(ArrayRef<T>, ArrayRef<T>)
#ifdef KH_HAS_VECTOR
KH_COMPARISONS(const std::vector<T>&, ArrayRef<T>)
KH_COMPARISONS(ArrayRef<T>, const std::vector<T>&)
#endif

template <typename T>
class OptionalArrayRef {
 public:
  constexpr OptionalArrayRef() = default;
  constexpr OptionalArrayRef(std::nullopt_t) {}
  constexpr OptionalArrayRef(const std::optional<ArrayRef<T>>& list) : list_(list) {}
  constexpr OptionalArrayRef(const T& one) : list_(one) {}
  constexpr OptionalArrayRef(const std::initializer_list<T>& list) : list_(ArrayRef<T>(list)) {}
  template <typename U = ArrayRef<T>,
            std::enable_if_t<!std::is_same_v<std::decay_t<U>, OptionalArrayRef> &&
                                 std::is_convertible_v<U&&, ArrayRef<T>> && !std::is_convertible_v<U&&, T>,
                             bool> = false>
  constexpr OptionalArrayRef(U&& list) : list_(std::forward<U>(list)) {}

 private:
  std::optional<ArrayRef<T>> list_;
};

using IntArrayRef = ArrayRef<int64_t>;
using OptionalIntArrayRef = OptionalArrayRef<int64_t>;

}  // namespace c10
