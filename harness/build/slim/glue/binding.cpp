// Binds a slim module's functions with pybind11's own converters and torch's own error translation,
// so that values and exception types are those of a stock build.
#include "kh/binding.h"

#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>

#include <map>
#include <memory_resource>

namespace kh {

// Holds one converted argument until the call ends.
struct Argument {
  virtual ~Argument() = default;
  virtual void* load(py::handle source, bool convert) = 0;
};

struct Converter {
  std::string name;
  Argument* (*make_argument)(std::pmr::memory_resource& arena);
  py::handle (*cast)(const void* value);
};

namespace {

template <typename T>
struct TypedArgument : Argument {
  void* load(py::handle source, bool convert) override {
    if (!caster.load(source, convert)) return nullptr;
    return &value.emplace(py::detail::cast_op<T>(std::move(caster)));
  }
  // An IntArrayRef points into its caster.
  py::detail::make_caster<T> caster;
  std::optional<T> value;
};

struct Overload : Binding {
  // Both are empty unless the parameters have names. A parameter without a default has a null object.
  std::vector<std::string> names;
  std::vector<py::object> defaults;
};

// The arguments of one call. They live on the stack, since a call to a small kernel takes microseconds.
class Arguments {
 public:
  ~Arguments() {
    for (Argument* holder : holders_) holder->~Argument();
  }

  bool load(const Overload& overload, const py::args& given, PyObject* named, bool convert) {
    const int positional = given.size();
    Py_ssize_t unused = PyDict_Size(named);
    if (positional > overload.arity || (overload.names.empty() && positional < overload.arity)) return false;
    for (int i = 0; i < overload.arity; ++i) {
      PyObject* source = i < positional ? PyTuple_GET_ITEM(given.ptr(), i) : overload.defaults[i].ptr();
      if (i >= positional && unused > 0) {
        if (PyObject* found = PyDict_GetItemString(named, overload.names[i].c_str())) {
          source = found;
          --unused;
        }
      }
      if (source == nullptr) return false;
      holders_.push_back(overload.parameters[i]->make_argument(arena_));
      values_.push_back(holders_.back()->load(source, convert));
      if (values_.back() == nullptr) return false;
    }
    return unused == 0;
  }

  void** values() { return values_.data(); }

 private:
  std::byte storage_[4096];
  std::pmr::monotonic_buffer_resource arena_{storage_, sizeof(storage_)};
  std::pmr::vector<Argument*> holders_{&arena_};
  std::pmr::vector<void*> values_{holders_.get_allocator()};
};

py::object invoke(const Binding& binding, void** values) {
  auto* result = static_cast<PyObject*>(binding.invoke(binding.function, values));
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

std::string mismatch(const std::string& name, const std::vector<Overload>& overloads, const py::args& given) {
  std::string text = name + "(): incompatible function arguments. It takes";
  for (const Binding& binding : overloads) {
    text += " (";
    for (int i = 0; i < binding.arity; ++i) text += (i ? ", " : "") + binding.parameters[i]->name;
    text += ")";
  }
  text += " and was given (";
  for (size_t i = 0; i < given.size(); ++i) {
    text += std::string(i ? ", " : "") + Py_TYPE(PyTuple_GET_ITEM(given.ptr(), i))->tp_name;
  }
  return text + ")";
}

py::object call(const std::string& name, const std::vector<Overload>& overloads, const py::args& given,
                PyObject* named) {
  // Among overloads, pybind11 prefers one that needs no conversion.
  for (int convert = overloads.size() == 1; convert < 2; ++convert) {
    for (const Overload& binding : overloads) {
      Arguments arguments;
      if (!arguments.load(binding, given, named, convert)) continue;
      return binding.translates_errors ? torch::wrap_pybind_function(invoke)(binding, arguments.values())
                                       : invoke(binding, arguments.values());
    }
  }
  throw py::type_error(mismatch(name, overloads, given));
}

struct Module {
  py::module_ object;
  std::map<std::string, std::shared_ptr<std::vector<Overload>>> overloads;
};

}  // namespace

template <typename T>
const Converter* converter() {
  static const Converter instance{
      py::type_id<T>(),
      [](std::pmr::memory_resource& arena) -> Argument* {
        return new (arena.allocate(sizeof(TypedArgument<T>), alignof(TypedArgument<T>))) TypedArgument<T>;
      },
      [](const void* value) {
        return py::detail::make_caster<T>::cast(*static_cast<const T*>(value), py::return_value_policy::copy,
                                                {});
      }};
  return &instance;
}

// One line for each type that a bound function may take or return.
#define KH_BINDABLE(...) template const Converter* converter<__VA_ARGS__>();
KH_BINDABLE(bool)
KH_BINDABLE(int)
KH_BINDABLE(unsigned)
KH_BINDABLE(long)
KH_BINDABLE(unsigned long)
KH_BINDABLE(long long)
KH_BINDABLE(unsigned long long)
KH_BINDABLE(float)
KH_BINDABLE(double)
KH_BINDABLE(std::string)
KH_BINDABLE(std::optional<bool>)
KH_BINDABLE(at::Tensor)
KH_BINDABLE(at::Scalar)
KH_BINDABLE(at::ScalarType)
KH_BINDABLE(at::IntArrayRef)
KH_BINDABLE(std::optional<at::Tensor>)
KH_BINDABLE(std::optional<int>)
KH_BINDABLE(std::optional<long>)
KH_BINDABLE(std::optional<float>)
KH_BINDABLE(std::optional<double>)
KH_BINDABLE(std::vector<at::Tensor>)
KH_BINDABLE(std::vector<int>)
KH_BINDABLE(std::vector<long>)
KH_BINDABLE(std::vector<float>)
KH_BINDABLE(std::vector<double>)
KH_BINDABLE(std::pair<at::Tensor, at::Tensor>)
KH_BINDABLE(std::tuple<int, int>)
KH_BINDABLE(std::tuple<int, int, int>)
KH_BINDABLE(std::tuple<long, long>)
KH_BINDABLE(std::tuple<long, long, long>)
KH_BINDABLE(std::tuple<at::Tensor, at::Tensor>)
KH_BINDABLE(std::tuple<at::Tensor, at::Tensor, at::Tensor>)
KH_BINDABLE(std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor>)

void* to_python(const Converter* converter, const void* value) { return converter->cast(value).ptr(); }

void* none() { return py::none().release().ptr(); }

void* tuple_of(void* const* items, int count) {
  py::tuple tuple(count);
  for (int i = 0; i < count; ++i) {
    if (items[i] == nullptr) throw py::error_already_set();
    PyTuple_SET_ITEM(tuple.ptr(), i, static_cast<PyObject*>(items[i]));
  }
  return tuple.release().ptr();
}

void* retain(void* object) { return Py_XNewRef(static_cast<PyObject*>(object)); }

void release(void* object) { Py_XDECREF(static_cast<PyObject*>(object)); }

void define(void* handle, const char* name, const char* doc, const Binding& binding) {
  Module& module = *static_cast<Module*>(handle);
  auto& overloads = module.overloads[name];
  if (!overloads) {
    overloads = std::make_shared<std::vector<Overload>>();
    module.object.def(
        name,
        [label = std::string(name), overloads](const py::args& given, const py::kwargs& named) {
          return call(label, *overloads, given, named.ptr());
        },
        doc);
  }
  overloads->push_back({binding});
}

void set_keywords(void* handle, const char* name, const Keyword* keywords) {
  Overload& overload = static_cast<Module*>(handle)->overloads[name]->back();
  for (int i = 0; i < overload.arity; ++i) {
    overload.names.push_back(keywords[i].name);
    overload.defaults.push_back(
        py::reinterpret_borrow<py::object>(static_cast<PyObject*>(keywords[i].value)));
  }
}

void set_doc(void* module, const char* doc) { static_cast<Module*>(module)->object.doc() = doc; }

void set_attribute(void* module, const char* name, void* value) {
  if (value == nullptr) throw py::error_already_set();
  static_cast<Module*>(module)->object.attr(name) =
      py::reinterpret_steal<py::object>(static_cast<PyObject*>(value));
}

void* module_object(void* module) { return static_cast<Module*>(module)->object.ptr(); }

// These are declared in python_api.h, whose global names would clash with the real ones here.
bool is_tensor(PyObject* object) { return THPVariable_Check(object); }

const at::Tensor& tensor_of(PyObject* object) { return THPVariable_Unpack(object); }

PyObject* object_of(const at::TensorBase& tensor) { return THPVariable_Wrap(tensor); }

void* begin_warnings() { return new torch::PyWarningHandler; }

void end_warnings(void* handler) { delete static_cast<torch::PyWarningHandler*>(handler); }

void set_in_exception(void* handler) { static_cast<torch::PyWarningHandler*>(handler)->set_in_exception(); }

void translate_exception() {
  try {
    throw;
  } catch (const std::exception&) {
    torch::translate_exception_to_python(std::current_exception());
  }
}

namespace {

struct Definition : PyModuleDef {
  void (*fill)(void*);
};

int execute(PyObject* object) {
  try {
    Module module{py::reinterpret_borrow<py::module_>(object), {}};
    static_cast<Definition*>(PyModule_GetDef(object))->fill(&module);
    return 0;
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_ImportError, error.what());
    return -1;
  }
}

}  // namespace

// In two phases, as pybind11 does it. In one, Python would replace any other module of this name.
void* make_module(const char* name, void (*fill)(void*)) {
  static PyModuleDef_Slot slots[] = {{Py_mod_exec, reinterpret_cast<void*>(execute)}, {0, nullptr}};
  // Python keeps the definition for as long as it runs.
  return PyModuleDef_Init(new Definition{{PyModuleDef_HEAD_INIT, name, nullptr, 0, nullptr, slots}, fill});
}

}  // namespace kh
