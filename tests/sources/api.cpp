// A spread of torch's API, built both ways by test_differential.py.
#include <torch/extension.h>

std::vector<int64_t> metadata(const torch::Tensor& x) {
  auto facts = x.sizes().vec();
  facts.insert(facts.end(),
               {x.dim(), x.numel(), x.stride(0), x.is_contiguous(), x.is_cuda(), x.dtype() == torch::kFloat32,
                x.device().is_cpu(), x.element_size(), x.sizes() == x.t().sizes(), x.type().is_cuda()});
  return facts;
}

std::vector<torch::Tensor> allocate(torch::Tensor x) {
  const auto options = torch::TensorOptions().dtype(torch::kInt32).device(x.device());
  return {torch::zeros({2, 3}, options),
          torch::ones_like(x),
          torch::full({2}, 1.5, x.options().dtype(torch::kHalf)),
          torch::arange(5, torch::dtype(torch::kLong).device(torch::kCPU)),
          torch::zeros({}, x.options().requires_grad(true)),
          torch::full({1}, true)};
}

std::vector<torch::Tensor> operate(torch::Tensor x) {
  auto copy = x.clone();
  copy[0] = 7;
  copy += 1;
  return {copy,
          torch::matmul(x, x.t()),
          x.sum({1, 0}),
          x.mean(1, true),
          torch::cat({x, x}, 1),
          2 * x - x / 3 > 0.5,
          x.to(torch::kBFloat16),
          x.view({-1}).slice(0, 1, 5),
          std::get<1>(x.max(1)),
          torch::clamp(x, 0, 1),
          torch::gelu(x, "tanh"),
          x.var(1)};
}

torch::Tensor twice(torch::Tensor x) {
  auto out = torch::empty_like(x);
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "twice", [&] {
    for (int64_t i = 0; i < x.numel(); ++i) out.data_ptr<scalar_t>()[i] = x.data_ptr<scalar_t>()[i] * 2;
  });
  return out;
}

std::tuple<torch::Tensor, torch::Tensor> shift(torch::Tensor x, c10::optional<torch::Tensor> bias,
                                               std::tuple<int, int> corner) {
  return {bias.has_value() ? x + *bias : x, x[std::get<0>(corner)][std::get<1>(corner)]};
}

double scalars(int whole, float real, bool flag, const std::string& text, at::IntArrayRef list) {
  return whole + real + flag + text.size() + list.back() + abs(-0.5);
}

float through_pointer(const float* value) { return *value; }

void fail(torch::Tensor x, int how) {
  TORCH_CHECK(how != 0, "shape ", x.sizes(), " of ", x.scalar_type(), " on ", x.device(), ", ", 1.5);
  TORCH_CHECK_VALUE(how != 1, "a value");
  if (how == 2) x.size(9);
  if (how == 3) x.data_ptr<double>();
  if (how == 4) throw std::invalid_argument("an argument");
  if (how == 5) AT_ERROR("an error ", how);
  if (how == 6) x.item<float>();
}

std::vector<torch::Tensor> literals(const torch::Tensor& x) {
  const std::vector<float> reals = {0.5f, 2};
  return {torch::tensor(3),
          torch::tensor({1.5, 2.5}, x.options().dtype(torch::kF64)),
          torch::tensor({{1, 2}, {3, 4}}, torch::kI32),
          torch::tensor({true, false}),
          torch::tensor(reals),
          torch::tensor(x.sizes()),
          torch::tensor({})};
}

torch::Tensor ragged() { return torch::tensor({{1, 2}, {3}}); }

std::tuple<torch::Tensor, int, std::pair<double, bool>> mixed(torch::Tensor x) { return {x, 2, {0.5, true}}; }

namespace py = pybind11;

py::tuple made_tuple(torch::Tensor x) { return py::make_tuple(x, 1.5f, py::none(), std::make_tuple(1, x)); }

torch::Tensor affine(torch::Tensor x, double gain, std::optional<torch::Tensor> bias) {
  return bias ? x * gain + *bias : x * gain;
}

PyObject* fail_raw(PyObject*, PyObject* const* arguments, Py_ssize_t) {
  HANDLE_TH_ERRORS
  if (!THPVariable_Check(arguments[0])) return PyErr_Format(PyExc_KeyError, "no tensor");
  fail(THPVariable_Unpack(arguments[0]), PyLong_AsLong(arguments[1]));
  return THPVariable_Wrap(THPVariable_Unpack(arguments[0]) + 1);
  END_HANDLE_TH_ERRORS
}

PyMethodDef raw_methods[] = {{"fail_raw", (PyCFunction)(void*)fail_raw, METH_FASTCALL, nullptr}, {}};

py::object stolen() { return py::reinterpret_steal<py::object>(PyLong_FromLong(7)); }

void add_raw(py::module_& m) { PyModule_AddFunctions(m.ptr(), raw_methods); }

std::tuple<at::Tensor, int64_t> weigh(const at::Tensor& x, const std::optional<at::Tensor>& bias, double gain,
                                      at::IntArrayRef shape, std::string word) {
  const c10::DeviceGuard guard(x.device());
  TORCH_CHECK_VALUE(gain > 0, "a value");
  return {(bias ? x * gain + *bias : x * gain).view(shape), word.size() + TORCH_VERSION_MAJOR};
}

void bump(at::Tensor& x, at::TensorList others, std::optional<int64_t> by) {
  x.add_(others[0] * by.value_or(1));
}

TORCH_LIBRARY(api, m) {
  m.def("weigh(Tensor x, Tensor? bias, float gain, int[] shape, str word='ab') -> (Tensor, int)");
  m.def("bump(Tensor(a!) x, Tensor[] others, int? by=None) -> ()");
  m.def("inferred", [](at::Tensor x, bool flag, at::ScalarType type) { return (x + flag).to(type); });
}

TORCH_LIBRARY_IMPL(api, CPU, m) { m.impl("weigh", &weigh); }

TORCH_LIBRARY_FRAGMENT(api, m) { m.impl("bump", torch::kCPU, bump); }

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  add_raw(m);
  m.attr("fail_too") = py::reinterpret_steal<py::object>(PyCFunction_New(raw_methods, nullptr));
  m.def("stolen", stolen);
  m.def("metadata", &metadata);
  m.def("allocate", &allocate);
  m.def("operate", &operate);
  m.def("twice", &twice, "with a docstring");
  m.def("shift", &shift);
  m.def("scalars", &scalars);
  m.def("through_pointer", &through_pointer);
  m.def("literals", literals);
  m.def("ragged", ragged);
  m.def("mixed", mixed);
  m.def("made_tuple", made_tuple);
  m.def("affine", &affine, "named", py::arg("x"), py::arg("gain") = 2, pybind11::arg("bias") = py::none());
  m.def("lambda", [](const torch::Tensor& x, int64_t dim) { return x.size(dim); });
  m.def("fail", &fail);
  m.def("fail_wrapped", torch::wrap_pybind_function(fail));
}
