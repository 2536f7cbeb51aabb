"""Every way of building is caught, errors point into the user's file, and the cache can be trusted."""

import contextlib
import dataclasses
import os
import secrets
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import ROOT, codes, solution_source

from harness.build.commands import run_together
from harness.build.protocol import BuildRequest
from harness.build.slim import skeleton
from harness.build.slim.headers import lean_includes, write_headers
from harness.build.slim.index import Index
from harness.build.slim.nvcc_stages import run_in_stages
from harness.build.slim.unit import TranslationUnit
from harness.spec.formats import load_solution
from harness.spec.job import CompileJob
from harness.spec.policy import BuildPolicy, Policy
from harness.worker.protocol import Load

pytestmark = pytest.mark.slow

IMPORTS = "import os\nfrom torch.utils.cpp_extension import load, load_inline\n"
SCALE = "torch::Tensor scale(torch::Tensor x) { return x * 2; }"
BUILD = f"load_inline('scale', {SCALE!r}, functions='scale'"
WAYS = {
    "at import": (f"ops = {BUILD})", "return ops.scale(x)"),
    "in forward": ("", f"return {BUILD}).scale(x)"),
    "twice under one name": (
        f"one = {BUILD.replace('2', '4')})\ntwo = {BUILD.replace('2', '0.5')})",
        "return two.scale(one.scale(x))",
    ),
    "in its own folder": (
        (
            f"os.makedirs('/opt/kernel-harness-test/build')\nops = {BUILD},"
            " build_directory='/opt/kernel-harness-test/build')"
        ),
        "return ops.scale(x)",
    ),
    "with its own variables": (
        f"os.environ.update(CXX='g++', TORCH_CUDA_ARCH_LIST='8.0')\nops = {BUILD})",
        "return ops.scale(x)",
    ),
    "with a compiler launcher": (f"os.environ['CXX'] = 'sccache g++'\nops = {BUILD})", "return ops.scale(x)"),
    "through load": (
        f"os.chdir(os.environ['HOME'])\nopen('scale.h', 'w').write({SCALE!r})\n"
        """open('main.cc', 'w').write('#include <torch/extension.h>\\n#include "scale.h"\\n"""
        """PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("scale", &scale); }')\n"""
        "ops = load('loaded', ['main.cc'])",
        "return ops.scale(x)",
    ),
}


def module(cpp, cuda=None, more=""):
    return solution_source(
        top=f"{IMPORTS}ops = load_inline('ops', '''\n{cpp}\n''', {cuda}, functions=['scale']{more})"
    )


@pytest.mark.parametrize("way", WAYS)
def test_way_of_building(verdict, way):
    top, forward = WAYS[way]
    result = verdict(solution_source(forward, IMPORTS + top))
    assert (result.status, result.build.reason) == ("pass", None), result.findings
    assert result.custom_kernels.ran


def test_a_build_has_a_time_limit(verdict):
    unbuilt = module(f"{SCALE} // {secrets.token_hex()}")
    result = verdict(unbuilt, build=BuildPolicy(timeout=0.05))
    assert (result.status, codes(result)[0]) == ("timeout", "build_timeout")


def test_a_flag_that_is_no_string_is_refused(verdict):
    result = verdict(module(SCALE, more=", extra_cflags=[3]"))
    assert (result.status, "must be strings" in result.findings[0].message) == ("runtime_error", True)


def test_build_time_is_not_run_time(verdict):
    slow = SCALE + f'// {secrets.token_hex()}\n#include <regex>\nstd::regex unused("a+");'
    result = verdict(
        solution_source(f"return load_inline('slow', {slow!r}, functions='scale').scale(x)", IMPORTS),
        timeout=1.5,
    )
    assert result.status == "pass", result.findings


@pytest.mark.parametrize(
    ("cpp", "line", "words"),
    [
        (f"int first;\nint second = missing;\n{SCALE}", 6, "'missing' was not declared"),
        ("int scael();", 6, "'scale' was not declared"),
        ("torch::Tensor scale(torch::Tensor x) {\n  return x.no_such_method();\n}", 6, "no_such_method"),
        (
            "torch::Tensor scale(torch::Tensor x) {\n  return torch::no_such_function(x);\n}",
            6,
            "no_such_function",
        ),
        ("torch::Tensor scale(torch::Tensor x) {\n  float* py = pz;\n  return x;\n}", 6, "'pz' was not"),
        ("torch::Tensor scale(torch::Tensor x) {\n  return x * x.size();\n}", 6, "no matching function"),
        ("torch::Tensor scale(torch::Tensor x) {\n  return torch::zeros(2, 3L);\n}", 6, "long int"),
        ("torch::Tensor scale(torch::Tensor x) {\n  return torch::ones({2}, x.options);\n}", 6, "non-static"),
        (f"#include <no/such.h>\n{SCALE}", 5, "No such file"),
        (f"{SCALE}\nauto stream = at::cuda::getCurrentCUDAStream();", 6, "is not a member of 'at::cuda'"),
        ("int x;\ntorch::Tensor scale(torch::Tensor x);", 6, "undefined symbol scale(at::Tensor)"),
    ],
)
def test_an_error_is_placed_without_a_stock_build(compiled, cpp, line, words):
    result = compiled(module(cpp))
    first = result.build.diagnostics[0]
    assert (result.status, result.build.reason) == ("compile_error", None)
    assert (first.file, first.line) == (result.solution.path, line)
    assert words in first.message


@pytest.mark.nvcc
def test_a_cuda_error_in_a_formatted_string_is_placed(compiled):
    cuda = "f'''\n__global__ void k(float* x) {{\n  x[0] = {1 + 1};\n  x[{3}] = blockIdx.w;\n}}\n'''"
    result = compiled(module(SCALE, cuda))
    assert (result.status, result.build.reason) == ("compile_error", None)
    assert result.build.diagnostics[0].source == "x[{3}] = blockIdx.w;"


@pytest.mark.nvcc
@pytest.mark.parametrize(("half", "guard"), [("device", "ifdef"), ("host", "ifndef")])
def test_a_failure_of_one_half_does_not_leave_the_other_waiting(runtime, tmp_path, monkeypatch, half, guard):
    tools = runtime.toolchain
    monkeypatch.chdir(tmp_path)
    for name, value in tools.search_paths(True).items():
        monkeypatch.setenv(name, value)
    (tmp_path / "k.cu").write_text(
        f"__global__ void k() {{\n#{guard} __CUDA_ARCH__\n{half}_only;\n#endif\n}}"
    )
    (ended,) = run_together([lambda shell: run_in_stages(f"{tools.nvcc} -c k.cu -o k.o", "k.o", shell)])
    assert (ended.ok, f'"{half}_only" is undefined' in ended.log) == (False, True), ended.log
    assert (tmp_path / "k.o.stages/fifo").is_fifo()


@pytest.mark.nvcc
def test_casts_and_assembly_need_no_further_header(runtime):
    index = Index.load(runtime.builds.kit(print).index_path(True))
    kernel = '__global__ void k(float* x) { *x = float(threadIdx.x); asm volatile(""); }'
    assert lean_includes(TranslationUnit(f"#include <torch/types.h>\n{kernel}", True, index)) == []


@pytest.mark.nvcc
def test_cuda_on_a_cpu_is_compiled_and_never_passed(verdict):
    result = verdict(
        module(
            SCALE,
            repr(
                "__global__ void k(float* x) { __shared__ float s[64]; s[threadIdx.x] = *x; __syncthreads();"
                " *x = s[1]; }"
            ),
        )
    )
    (kernel,) = result.build.kernels
    assert (result.status, codes(result)) == ("not_run", ["no_gpu"])
    assert (kernel.name, kernel.shared_bytes, kernel.spill_bytes) == ("k(float*)", 256, 0)


@pytest.mark.nvcc
@pytest.mark.parametrize(
    ("top", "flags", "arch"),
    [
        ("", ["-arch=native"], "sm_86"),
        ("os.environ.setdefault('TORCH_CUDA_ARCH_LIST', '9.0a')\n", [], "sm_90a"),
    ],
)
def test_a_solution_chooses_its_architecture(compiled, runtime, monkeypatch, top, flags, arch):
    monkeypatch.setattr(
        runtime.builds, "toolchain", dataclasses.replace(runtime.toolchain, native_archs=("8.6",))
    )
    options = f"extra_cuda_cflags={flags}, no_implicit_headers=True, is_python_module=False"
    build = f"load_inline('k', '', '__global__ void k() {{}}', {options})"
    assert [each.arch for each in compiled(solution_source(top=IMPORTS + top + build)).build.kernels] == [
        arch
    ]


def test_a_caught_failure_falls_back_as_it_would_under_stock(verdict):
    result = verdict(
        solution_source(
            top=f"{IMPORTS}try:\n    load_inline('ops', 'not C++;')\nexcept RuntimeError:\n    pass"
        )
    )
    assert result.status == "pass"
    assert {"build_failed", "no_custom_kernel"} <= set(codes(result))


class WentStock(Exception):
    pass


def stock_reason(runtime, source, policy=None, flags=()):
    """Return why a source needs the real headers, without waiting for them."""

    def progress(activity):
        if "over the real headers" in activity:
            raise WentStock(activity)

    request = BuildRequest("ops", {"main.cpp": source}, ["main.cpp"], [], list(flags), [], [], False, {})
    with pytest.raises(WentStock) as stopped:
        runtime.builds.build(request, policy or Policy(), progress)
    return str(stopped.value)


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ("#define T 4", "", "macro T"),
        ("", "int getter;", "getter"),
        ("", "using namespace at;", "namespace at"),
        ("", "torch::nn::Linear layer(nullptr);", "torch::nn"),
        ("", "#include <ATen/AccumulateType.h>", "AccumulateType"),
        ("", "#ifndef CHECK\n#define CHECK(x)\n#endif", "CHECK"),
        ("", "float f(torch::Tensor x) { return x.accessor<float, 1>()[0]; }", "accessor"),
        ("", "py::dict table;", "py::dict"),
        ("", "int f(py::tuple items) { return items.size(); }", "size"),
        ("", "auto f(torch::Tensor x) { return x.index({0}); }", "index"),
        ("", "auto f(torch::Tensor x) { return x.data_ptr<char*>(); }", "data_ptr<char*>"),
    ],
)
def test_what_the_slim_headers_do_not_cover_is_built_by_stock(runtime, before, after, words):
    assert words in stock_reason(runtime, f"{before}\n#include <torch/extension.h>\n{after}\n")


@pytest.mark.parametrize(
    "function",
    ["int f(int x) noexcept;", "int f(std::tuple<int, int>& x);", "int g(int x); int (*const f)(int) = g;"],
)
def test_slim_never_binds_what_stock_refuses(runtime, function):
    binding = 'PYBIND11_MODULE(ops, m) { m.def("f", torch::wrap_pybind_function(f)); }'
    assert "static assertion" in stock_reason(runtime, f"#include <torch/extension.h>\n{function}\n{binding}")


@pytest.mark.nvcc
@pytest.mark.parametrize("include", ["#include <torch/extension.h>", ""])
def test_an_older_standard_needs_no_stock_build(runtime, include):
    """torch 2.11 takes C++17, and later ones refuse it."""
    files = {"kernels.cu": f"{include}\n__global__ void k() {{}}\n// {secrets.token_hex()}"}
    request = BuildRequest("ops", files, list(files), [], [], ["-std=c++17"], [], True, {})
    outcome = runtime.builds.build(request, Policy(), print).outcome
    guard = "__cplusplus < 202002L" in (runtime.toolchain.torch_folder / "include/ATen/ATen.h").read_text()
    assert outcome.path == "slim"
    assert ["Remove the -std flag" in each.message for each in outcome.errors] == [True] * bool(
        include and guard
    )


def test_flags_and_policies_can_need_stock(runtime):
    source = f"#include <torch/extension.h>\n// {secrets.token_hex()}"
    assert "-Werror" in stock_reason(runtime, source, flags=["-Werror"])
    assert "policy" in stock_reason(runtime, source, Policy(build=BuildPolicy("stock")))


def test_slim_refuses_a_call_that_torchs_own_function_makes_ambiguous(compiled):
    own = (
        "torch::Tensor relu(const torch::Tensor& x) { return x; }\ntorch::Tensor scale(torch::Tensor x) {"
        " return relu(x); }"
    )
    result = compiled(module(own))
    assert "ambiguous" in result.build.diagnostics[0].message


@pytest.mark.parametrize(
    "way",
    ["extra_include_paths=[{!r}]", "extra_cflags=['-I', {!r}]", "verbose=os.environ.update(CPATH={!r})"],
)
def test_the_cache_follows_included_files(verdict, write, tmp_path, way):
    cpp = '#include "factor.h"\n' + SCALE.replace("2", "kFactor")
    source = module(cpp, more=f", {way.format(str(tmp_path / 'include'))}").replace("x + x", "ops.scale(x)")
    seen = []
    for factor in (2, None, 3):
        if factor:
            write("include/factor.h", f"constexpr int kFactor = {factor}; // {tmp_path.stat().st_ctime_ns}")
        result = verdict(source)
        seen.append((result.status, result.build.path))
    assert seen == [("pass", "slim"), ("pass", "cache"), ("incorrect", "slim")]


def test_the_cache_follows_files_included_by_absolute_path(runtime, write, tmp_path):
    source = f'#include "{tmp_path}/word.h"\nconst char* word = WORD;'
    request = BuildRequest("word", {"a.cpp": source}, ["a.cpp"], [], [], [], [], False, {})
    for word in (secrets.token_hex(8), secrets.token_hex(8)):
        write("word.h", f'#define WORD "{word}"')
        time.sleep(0.05)
        built = [runtime.builds.build(request, Policy(), lambda _: None) for _ in range(2)]
        assert [(each.cached, word.encode() in each.library) for each in built] == [
            (False, True),
            (True, True),
        ]


def test_concurrent_builds_of_one_name_stay_apart(runtime):
    words = [secrets.token_hex(8) for _ in range(2)] * 2
    requests = [
        BuildRequest("same", {"a.cpp": f'const char* word = "{word}";'}, ["a.cpp"], [], [], [], [], False, {})
        for word in words
    ]
    with ThreadPoolExecutor(4) as pool:
        libraries = list(
            pool.map(
                lambda request: runtime.builds.build(request, Policy(), lambda _: None).library, requests * 2
            )
        )
    assert all(word.encode() in library for word, library in zip(words * 2, libraries, strict=True))


def test_a_failure_of_the_machine_is_not_remembered(verdict, write, tmp_path):
    marker = write("full", "")
    compiler = write(
        "compiler",
        f'#!/bin/sh\n[ -e {marker} ] && echo "cc1plus: fatal error: No space left on device" && exit 1\nexec'
        ' c++ "$@"\n',
    )
    compiler.chmod(0o755)
    build = (
        f"os.environ['CXX'] = {str(compiler)!r}\nload_inline('plain', 'int x;', no_implicit_headers=True,"
        " is_python_module=False)"
    )
    failed = verdict(solution_source(top=IMPORTS + build))
    assert (failed.status, codes(failed)[0]) == ("harness_error", "build_environment")
    marker.unlink()
    assert verdict(solution_source(top=IMPORTS + build)).status == "pass"


@pytest.mark.parametrize("is_cuda", [False, pytest.param(True, marks=pytest.mark.nvcc)])
def test_every_declaration_that_can_be_pasted_compiles(runtime, tmp_path, is_cuda):
    """One that doesn't would send each source that names it to the real headers."""
    tools, index = runtime.toolchain, Index.load(runtime.builds.kit(print).index_path(is_cuda))
    roots = [
        "torch/torch.h",
        *["ATen/cuda/CUDAContext.h", "c10/cuda/CUDAGuard.h", "ATen/cuda/EmptyTensor.h"] * is_cuda,
    ]
    includes = "".join(f"#include <{name}>\n" for name in roots)
    names = {name for header in index.headers.values() for _, name, text in header.declarations if text}
    assert len(names) > 1000
    write_headers(
        TranslationUnit(includes + "".join(f"at::{name};" for name in names), is_cuda, index), tmp_path, None
    )
    source = tmp_path / ("all.cu" if is_cuda else "all.cpp")
    source.write_text(includes)
    compiler = [tools.nvcc, "--expt-relaxed-constexpr"] if is_cuda else [tools.cxx]
    folders = [f"-I{folder}" for folder in (tmp_path, skeleton.INCLUDE, *tools.heavy_folders)]
    done = subprocess.run(
        [*compiler, tools.standard, "-DTORCH_API_INCLUDE_EXTENSION_H", *folders, "-c", source],
        cwd=tmp_path,
        env={**os.environ, **tools.search_paths(is_cuda)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, [line for line in done.stderr.splitlines() if "error" in line]


def test_a_cached_build_depends_on_no_file_of_this_installation(runtime, write):
    job = CompileJob(load_solution(write("solution.py", module(SCALE))))
    with contextlib.closing(runtime.start_worker(None, job.solution, job.policy, None, print)) as worker:
        worker.ask(Load(None, job.solution, {}, 0))
    assert worker.builds.record.count == 1
    assert not [path for path in worker.reads if path.startswith(f"{ROOT}/harness/")]
