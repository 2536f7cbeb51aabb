"""From a user's script to problems, and from a C++ solution back into the model. It is sources/program.py."""

import copy
import importlib
import json
import shutil
import sys

import pytest
import torch
from conftest import SOURCES, run
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import harness
from harness.spec.formats import load_problem
from harness.spec.problem import import_problem

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("capture")]
SOLUTION = '''
import torch
from torch.utils.cpp_extension import load_inline

STEP = 1
source = """
torch::Tensor norm(torch::Tensor x, torch::Tensor weight, double eps) {
  TORCH_CHECK(x.is_contiguous() && x.scalar_type() == torch::kFloat);
  auto out = torch::empty_like(x);
  const int64_t width = weight.numel();
  const float *from = x.data_ptr<float>(), *gain = weight.data_ptr<float>();
  float* to = out.data_ptr<float>();
  for (int64_t start = 0; start < x.numel(); start += width) {
    double sum = 0;
    for (int64_t at = 0; at < width; at += STEP) sum += double(from[start + at]) * from[start + at];
    const float scale = 1 / std::sqrt(sum / width + eps);
    for (int64_t at = 0; at < width; ++at) to[start + at] = from[start + at] * scale * gain[at];
  }
  return out;
}
"""
ops = load_inline("norm", source.replace("STEP", str(STEP)), functions="norm", extra_cflags=["-O2"])


class ModelNew(Model):
    def forward(self, x):
        return ops.norm(x, self.weight, self.eps)
'''


def capture(folder, *flags, program=("program.py",)):
    return run(folder, "capture", "--out", "out", *flags, "--", sys.executable, *program)


def inputs_of(folder, case="main"):
    problem = load_problem(folder)
    return import_problem(problem, problem.constants(case, {})).get_inputs()


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    shutil.copy(SOURCES / "program.py", folder := tmp_path_factory.mktemp("captured"))
    done = capture(folder, "--top", "6")
    assert done.returncode == 0, done.stdout + done.stderr
    return folder, done.stdout


@pytest.fixture(scope="module")
def solved(captured):
    (problem := captured[0] / "out/problems/slow_norm").joinpath("model_new.py").write_text(SOLUTION)
    flags = "--policy", "release", "--device", "cpu", "--out", "out/results", "--tune", "STEP=2,1", "--json"
    done = run(captured[0], "--problem", problem, *flags)
    return captured[0] / "out", [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture
def program(monkeypatch):
    monkeypatch.syspath_prepend(SOURCES)
    return importlib.import_module("program")


@pytest.fixture
def model(program):
    made = program.Network(program.Config()).eval()
    for each in made.norms:
        torch.nn.init.normal_(each.weight)
    return made


def test_classes_are_ranked_by_their_own_time_and_cases_by_their_calls(captured):
    folder, printed = captured
    assert printed.splitlines()[2].split()[:3] == ["SlowNorm", "slow_norm", "10"]
    assert "Counting wasn't captured: its argument counter holds a list_iterator." in printed
    problem = load_problem(folder / "out/problems/slow_norm")
    assert (problem.calls, problem.mode, problem.backward) == ({"main": 6, "case2": 4}, "eval", False)
    assert [inputs_of(problem.path.parent, case)[0].shape for case in problem.cases] == [
        (4, 24, 256),
        (4, 7, 256),
    ]
    assert not list(folder.glob("out/problems/*/*.pt"))


def test_keyword_arguments_masks_and_indices_stay_valid(captured):
    _, scale, keep, share = inputs_of(captured[0] / "out/problems/mixer")
    (tokens,) = inputs_of(captured[0] / "out/problems/embedding")
    assert (scale, keep.dtype, share) == (None, torch.bool, 0.25)
    assert 0 <= tokens.min() < tokens.max() < 50


def test_a_function_keeps_its_strides_its_backward_pass_and_on_request_its_data(tmp_path):
    shutil.copy(SOURCES / "program.py", tmp_path)
    done = capture(tmp_path, "--function", "blend", "--keep-data", program=("program.py", "train"))
    assert [each.name for each in tmp_path.glob("out/problems/*")] == ["blend"], done.stdout + done.stderr
    folder = tmp_path / "out/problems/blend"
    left = inputs_of(folder)[0]
    assert (left.stride()[1:], load_problem(folder).backward) == ((512, 1), True)
    assert torch.isin(left, torch.load(folder / "input0-0.pt")).all()


ROTATING = """
import torch

def mask(x):
    return x.real

class Rotate(torch.nn.Module):
    def forward(self, x, turns):
        return (torch.view_as_complex(x) * turns).real

class Keep(torch.nn.Module):
    def forward(self, x, keep):
        return mask(x) * keep

Keep()(Rotate()(torch.randn(5, 3, 2), torch.randn(3, dtype=torch.complex128)), torch.eye(5, 3) > 0)
"""


def test_complex_inputs_are_drawn_and_no_name_of_the_users_is_replaced(tmp_path, write):
    done = capture(tmp_path, program=[write("rotating.py", ROTATING)])
    assert "Keep wasn't captured: it uses the name mask" in done.stdout
    turns = inputs_of(tmp_path / "out/problems/rotate")[1]
    assert turns.dtype == torch.complex128 and turns.imag.any()


CONFIGURED = """
import dataclasses, torch

@dataclasses.dataclass
class Config:
    width: int
    inner: int
    layers: int

class Up(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(config.width, config.inner))

    def forward(self, x):
        return x @ self.weight

for inner in (96, 160):
    Up(Config(64, inner, 40))(torch.randn(5, 64))
"""


def test_a_configurations_sizes_are_constants_that_the_inputs_follow(tmp_path, write):
    done = capture(tmp_path, program=[write("configured.py", CONFIGURED)])
    made = []
    for folder in sorted(tmp_path.glob("out/problems/*")):
        module = import_problem(load_problem(folder), {"config_width": 8})
        (config,), (x,) = module.get_init_inputs(), module.get_inputs()
        made.append((config.width, config.inner, config.layers, x.shape))
    assert sorted(made) == [(8, 96, 40, (5, 8)), (8, 160, 40, (5, 8))], done.stdout


DECODING = """
import torch

class Scale(torch.nn.Module):
    def forward(self, heads, gains):
        return heads * gains

for tokens in (1, 1, 6):
    Scale()(torch.randn(1, tokens, 3, 8).transpose(1, 2), torch.randn(1, 1, tokens, 8))
"""


def test_decoding_and_prefill_are_one_problem_whose_batch_is_probed(tmp_path, write):
    done = capture(tmp_path, program=[write("decoding.py", DECODING)])
    (folder,) = tmp_path.glob("out/problems/*")
    assert sorted(load_problem(folder).calls.values()) == [1, 2], done.stdout
    write(
        "first.py", "class ModelNew(Model):\n    def forward(self, x, gains):\n        return x * gains[0]\n"
    )
    judged = run(tmp_path, "--problem", folder, "--solution", "first.py", "--policy", "release", "--json")
    assert "Wrong when batch" in json.loads(judged.stdout)["findings"][0]["message"]


def test_a_second_capture_keeps_what_the_user_wrote(captured, tmp_path):
    folder = shutil.copytree(captured[0], tmp_path / "again")
    (edited := folder / "out/problems/mixer/model.py").write_text(text := edited.read_text() + "# Mine.\n")
    (solution := folder / "out/problems/embedding/model_new.py").write_text("# Mine too.\n")
    done = capture(folder, "--module", "Mixer", "--module", "Embedding")
    assert "mixer has been edited" in done.stdout and "Wrote 1 problem" in done.stdout
    assert (edited.read_text(), solution.read_text()) == (text, "# Mine too.\n")


@pytest.mark.parametrize(
    ("flags", "program", "status", "words"),
    [
        ((), ("-c", "exit(7)"), 7, "exited with status 7"),
        ((), ("-c", "pass"), 2, "called no torch module"),
        (("--module", "Lineal"), ("-c", "import torch; torch.nn.Linear(2, 2)(torch.ones(2))"), 2, "Linear"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, flags, program, status, words):
    done = capture(tmp_path, *flags, program=program)
    assert (done.returncode, words in done.stderr, list(tmp_path.iterdir())) == (status, True, [])


def test_a_wrong_configuration_never_wins_and_the_winner_is_measured_again(solved):
    seen = [(each["settings"]["tuned"]["STEP"], each["status"]) for each in solved[1]]
    assert seen == [(2, "incorrect"), (1, "pass"), (1, "pass")], solved[1][-1]["findings"]
    assert solved[1][1]["seed"] != solved[1][2]["seed"]
    assert [each["case"] for each in solved[1][2]["timings"]] == ["main", "case2"]


def own_calls(model, *inputs):
    with torch.profiler.profile() as profile:
        output = model(*inputs)
    return output, not any(each.name == "aten::rsqrt" for each in profile.events())


def test_apply_shares_weights_falls_back_and_can_be_undone(solved, model):
    tokens, original, state = torch.randint(50, (3, 11)), copy.deepcopy(model), torch.get_rng_state()
    report = harness.apply(model, solved[0], tokens)
    assert report.replaced == ["norms.0", "norms.1"], str(report)
    assert report.interval[0] <= report.speedup <= report.interval[1]
    assert report.skipped["mixer"] == "It has no solution."
    assert (
        torch.equal(state, torch.get_rng_state())
        and model.state_dict().keys() == original.state_dict().keys()
    )
    norm, x = model.norms[0], torch.randn(2, 5, 256)
    twin = copy.deepcopy(model)
    with torch.no_grad():
        for each in (model, original):
            each.norms[1].weight.mul_(3)
        output, is_own = own_calls(model, tokens)
        assert is_own
        torch.testing.assert_close(output, original(tokens))
        torch.testing.assert_close(3 * twin(tokens), output)
        torch.testing.assert_close(torch.compile(norm, backend="eager", fullgraph=True)(x), norm(x))
        # It refuses the first, and was never judged on the others.
        assert not any(own_calls(norm, each)[1] for each in (x.transpose(0, 1), x.double(), x[0]))
    assert norm(x).requires_grad
    report.undo()
    with torch.no_grad():
        assert not own_calls(model, tokens)[1] and not report.replaced


def tangent_of(module, x, direction):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(module(forward_ad.make_dual(x, direction))).tangent


@pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning"
)
def test_what_torch_records_or_transforms_is_the_original(solved, model):
    original, (x, y) = copy.deepcopy(model.norms[0]), torch.randn(2, 2, 5, 256)
    assert harness.apply(model, solved[0]).replaced
    uses = [
        lambda norm: torch.jit.trace(norm, x, check_trace=False)(y),
        lambda norm: make_fx(norm)(x)(y),
        lambda norm: torch.export.export(norm, (x,)).module()(y),
        lambda norm: torch.vmap(norm)(torch.stack([x, y])),
        lambda norm: tangent_of(norm, x, y),
    ]
    with torch.no_grad():
        assert own_calls(lambda: model.norms[0](x=x))[1]
        for use in uses:
            torch.testing.assert_close(use(model.norms[0]), use(original))


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        ("problems/slow_norm/model_new.py", "-O2", "-O1", "has no result for its present source"),
        ("results/*.json", '"name": "release", "hash": "', '"name": "release", "hash": "0', "hasn't passed"),
        ("problems/slow_norm/captured.json", '"schema": 1', '"schema": 2', "comes from a later version"),
        ("results/*.json", '"type": "cpu"', '"type": "cuda"', "hasn't passed"),
        ("results/*.json", '"interval": [', '"interval": [0.9, 99], "was": [', "isn't shown to be faster"),
    ],
)
def test_apply_takes_only_what_is_proven(solved, model, tmp_path, file, old, new, words):
    folder = shutil.copytree(solved[0], tmp_path / "out")
    for path in folder.glob(file):
        path.write_text(path.read_text().replace(old, new))
    report = harness.apply(model, folder)
    assert not report.replaced and words in report.skipped["slow_norm"]


def test_only_sizes_that_were_probed_may_differ_from_the_cases(solved, model, tmp_path):
    assert solved[1][-1]["probed_axes"] == [[[0, 0]], [[0, 1]], [[0, 2]]]
    folder = shutil.copytree(solved[0], tmp_path / "out")
    for path in folder.glob("results/*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"probed_axes": [[[0, 1]]]}))
    harness.apply(model, folder)
    with torch.no_grad():
        assert [own_calls(model.norms[0], torch.randn(batch, 9, 256))[1] for batch in (4, 5)] == [True, False]


def test_a_module_with_other_settings_is_left_alone(solved, model):
    model.norms[1].eps = 0.1
    report = harness.apply(model, solved[0])
    assert (report.replaced, report.skipped["norms.1"]) == (
        ["norms.0"],
        "No case of the problem has its eps.",
    )


def test_a_swap_that_breaks_the_whole_model_is_undone(solved, model):
    # This magnifies any difference in rounding.
    model.register_forward_hook(lambda module, inputs, output: (output * 1e6).sin())
    report = harness.apply(model, solved[0], (torch.randint(50, (3, 11)),))
    assert not report.replaced and "the whole model's output is off" in report.skipped["slow_norm"]
    assert not any("forward" in vars(each) for each in model.modules())


def test_bad_arguments_leave_the_model_as_it_was(solved, model, tmp_path):
    for arguments in ((model, tmp_path), ("model", solved[0]), (model, solved[0], {"wrong": 1})):
        with pytest.raises(harness.UsageError):
            harness.apply(*arguments)
    assert not any("forward" in vars(each) for each in model.modules())
