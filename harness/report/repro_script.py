"""The body of a script that --repro writes. It needs no harness, since `arrangements` is pasted in."""

import ast
import itertools
import math
import multiprocessing
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from harness.targets.operators import OperatorMode
from harness.worker.arrangements import (
    CHANGES,
    changed,
    is_refusal,
    last_tile,
    on_side_stream,
    operator_faults,
    replayed,
    resized,
    tiled,
)

# A few tiny values can hide a fault by luck, or look like one.
_DRAWS, _WRONG_DRAWS = 12, 4
_GUARD_BYTES, _GUARD = 4096, 0xA5
_CYCLES_PER_MS = 3_000_000
_HALVES = {"fp16": torch.float16, "bf16": torch.bfloat16}
_TOLERANCES = {torch.float16: 4.5e-3, torch.bfloat16: 3e-2}
_VARIED = {
    "negative": lambda x: -x.abs(),
    "mixed": lambda x: x * torch.randn(x.shape, device=x.device).sign().to(x.dtype),
    "larger": lambda x: x * 4,
    "smaller": lambda x: x / 10,
}


class GuardedMemory(OperatorMode):
    """Fills each new tensor with NaN, and puts guard bytes around it."""

    def __init__(self) -> None:
        super().__init__()
        self._zones: list[torch.Tensor] = []

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made = function(*args, **(kwargs or {}))
        if "empty" not in function.__name__ or not made.is_contiguous() or not 0 < made.nbytes < 1 << 30:
            return made
        zone = torch.full((made.nbytes + 2 * _GUARD_BYTES,), _GUARD, dtype=torch.uint8, device=made.device)
        self._zones.append(zone)
        zone[_GUARD_BYTES:-_GUARD_BYTES] = 0xFF
        return made.set_(zone.untyped_storage()[_GUARD_BYTES:-_GUARD_BYTES], 0, made.shape, made.stride())

    def require_intact(self) -> None:
        ends = (end for zone in self._zones for end in (zone[:_GUARD_BYTES], zone[-_GUARD_BYTES:]))
        if any(bool((end != _GUARD).any()) for end in ends):
            sys.exit("The solution wrote outside a tensor.")


def run_file(path: str, constants: dict[str, Any], names: dict[str, Any]) -> dict[str, Any]:
    """Run a file among `names`. Each constant is set again after its assignment, so derived ones follow."""
    name = f"module_{len(sys.modules)}"
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update({**names, "__name__": name, "__file__": path})
    for statement in ast.parse(Path(path).read_bytes(), path).body:
        exec(compile(ast.Module([statement], []), path, "exec"), vars(module))
        vars(module).update({name: value for name, value in constants.items() if name in vars(module)})
    return vars(module)


class Repro:
    def __init__(self, case: dict[str, Any], constants: dict[str, Any]) -> None:
        self._case, self._constants, self._dtype = case, constants, _HALVES.get(case["precision"])
        problem = run_file(case["problem"], constants, {})
        self._classes = problem["Model"], run_file(case["solution"], {}, problem)["ModelNew"]
        self._guarded = GuardedMemory()

    def _arguments(self, step: dict[str, Any]) -> dict[str, Any]:
        return run_file(self._case["problem"], {**self._constants, **step.get("sizes", {})}, {})

    def _construct(self, step: dict[str, Any], training: bool) -> Iterator[torch.nn.Module]:
        arguments, state = self._arguments(step).get("get_init_inputs", list)(), None
        for kind in self._classes:
            torch.manual_seed(0)
            model = kind(*arguments)
            for name, each in (*model.named_parameters(), *model.named_buffers()):
                if (
                    self._case["dtype"]
                    and each.is_floating_point()
                    and name not in self._case["float32_weights"]
                ):
                    each.data = each.data.to(getattr(torch, self._case["dtype"]))
            model.to(self._case["device"], self._dtype).train(training)
            if state is None and self._case["moves_constant_weights"]:
                for weight in (each for each in model.parameters() if each.min() == each.max()):
                    weight.detach().add_(torch.rand_like(weight) / 2)
            state = state or model.state_dict()
            shapes = {name: each.shape for name, each in model.state_dict().items()}
            model.load_state_dict(
                {key: each for key, each in state.items() if shapes.get(key) == each.shape}, False
            )
            yield model

    def _inputs(self, step: dict[str, Any], seed: int) -> Any:
        torch.manual_seed(seed)
        leaves, structure = pytree.tree_flatten(list(self._arguments(step)["get_inputs"]()))
        places = [place for place, each in enumerate(leaves) if torch.is_tensor(each)]
        drawn = (leaves[place] for place in places)
        tensors = [
            each.to(self._case["device"], self._dtype if each.is_floating_point() else None) for each in drawn
        ]
        tensors = resized(tensors, dict(step.get("lengths", ())))
        if vary := _VARIED.get(step.get("variation", "")):
            tensors = [vary(each) if each.is_floating_point() else each for each in tensors]
        for number, change in step.get("changes", ()):
            tensors[number] = changed(tensors, number, change)
        for place, tensor in zip(places, tensors, strict=True):
            leaves[place] = tensor
        return leaves, structure, places

    def _call(self, model: torch.nn.Module, step: dict[str, Any], seed: int, backward: bool) -> list[Any]:
        leaves, structure, places = self._inputs(step, seed)
        for number, dim, repeats in step.get("tiling", ()):
            leaves[places[number]] = tiled(leaves[places[number]], dim, repeats)
        tensors = [leaves[place] for place in places]
        sources = [each.requires_grad_() for each in tensors if backward and each.is_floating_point()]

        def forward() -> Any:
            return model(*pytree.tree_unflatten(leaves, structure))

        with torch.set_grad_enabled(backward):
            if step.get("checks_operators") and (
                faults := list(filter(None, operator_faults(forward).values()))
            ):
                sys.exit(faults[0])
            if step.get("stream") == "side":
                output = on_side_stream(
                    forward, tensors, lambda ms: torch.cuda._sleep(int(ms * _CYCLES_PER_MS))
                )
            else:
                output = replayed(forward, tensors) if step.get("stream") else forward()
        outputs = pytree.tree_leaves(output)
        if not (
            roots := [each for each in outputs if torch.is_tensor(each) and each.requires_grad and sources]
        ):
            return outputs
        torch.manual_seed(seed)
        layout = CHANGES.get(step.get("gradient_layout", ""), torch.Tensor.contiguous)
        weights = [layout(torch.randn(each.shape).to(each)) for each in roots]
        return [*outputs, *torch.autograd.grad(roots, sources, weights, materialize_grads=True)]

    def run(self, steps: list[dict[str, Any]], seed: int, training: bool, backward: bool) -> str | None:
        """Make the calls in order on one pair of models. Return what is wrong, if anything is."""
        reference, solution = self._construct(steps[0], training)
        answers: list[tuple[Any, Any]] = []
        for number, step in enumerate(steps):
            plain = {
                key: value
                for key, value in step.items()
                if key not in ("stream", "tiling", "checks_operators")
            }
            expected = self._call(reference, plain, 10 * seed + number, backward)
            with self._guarded if plain == step else torch.no_grad():
                actual = self._call(solution, step, 10 * seed + number, backward)
            # A launch that failed unchecked raises here.
            torch.ones(1, device=self._case["device"]).add_(1).item()
            self._guarded.require_intact()
            if len(actual) != len(expected):
                return f"It returns {len(actual)} values where the reference returns {len(expected)}."
            pairs = zip(actual, expected, strict=True)
            cut = [(last_tile(one, other.shape) if "tiling" in step else one, other) for one, other in pairs]
            answers += (
                cut if self._case["keeps_outputs"] else pytree.tree_map_only(torch.Tensor, torch.clone, cut)
            )
        return next(filter(None, (self._difference(*each) for each in answers)), None)

    def _difference(self, actual: Any, expected: Any) -> str | None:
        if not (torch.is_tensor(actual) and torch.is_tensor(expected)):
            return None if repr(actual) == repr(expected) else f"It gives {actual!r}, not {expected!r}."
        if (actual.shape, actual.dtype, actual.device) != (expected.shape, expected.dtype, expected.device):
            return (
                f"It gives {actual.dtype} {list(actual.shape)}, not {expected.dtype} {list(expected.shape)}."
            )
        tolerance = _TOLERANCES.get(expected.dtype, self._case["tolerance"]) * expected.is_floating_point()
        one, other = actual.detach().double(), expected.detach().double()
        scale = math.sqrt(float(other.nan_to_num(0, 0, 0).square().mean())) if other.numel() else 0
        wrong = ~torch.isclose(one, other, 10 * tolerance, 10 * tolerance * scale, equal_nan=True)
        error = math.sqrt(float((one - other).nan_to_num(0, 0, 0).square().mean())) if other.numel() else 0
        if wrong.any() or error > tolerance * scale:
            count = f"{int(wrong.sum())} of {wrong.numel()} elements are far off"
            return f"{count}, and the RMS error is {error:.2e} where the values' RMS is {scale:.2e}."
        return None


def show(case: dict[str, Any]) -> None:
    sys.path[:0] = case["import_paths"]
    torch.backends.cuda.matmul.allow_tf32 = case["precision"] == "tf32"
    torch.backends.cudnn.allow_tf32 = False
    if case["device"] == "cuda" and not torch.cuda.is_available():
        print("This script needs a GPU.")
        sys.exit(2)
    for constants in case["constants"]:
        repro = Repro(case, constants)
        for steps, training, backward in itertools.product(case["calls"], case["modes"], case["passes"]):
            try:
                wrong = [
                    *filter(None, (repro.run(steps, seed, training, backward) for seed in range(_DRAWS)))
                ]
            except Exception as error:
                if not (case["may_refuse"] and is_refusal(f"{type(error).__name__} {error}")):
                    raise
                print(f"The call is refused, which is allowed: {error}")
                continue
            if len(wrong) >= _WRONG_DRAWS:
                sys.exit(f"The solution is wrong with {constants or ''}{steps}. {wrong[0]}")
    print("The solution is right.")


def main(case: dict[str, Any]) -> None:
    """Run in another process, so that a crash or a hang also ends in the exit status 1."""
    child = multiprocessing.get_context("fork").Process(target=show, args=[case])
    child.start()
    child.join(case["timeout"])
    if child.exitcode is None:
        child.kill()
        sys.exit(f"The solution was still running after {case['timeout']:g} s.")
    if child.exitcode < 0:
        sys.exit(f"The solution crashed with signal {-child.exitcode}.")
    sys.exit(child.exitcode)
