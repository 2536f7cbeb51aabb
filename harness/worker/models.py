"""A worker's models: importing, constructing and keeping them."""

import contextlib
import os
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from harness.worker import protocol
from harness.worker.call import Call, PlacedCall
from harness.worker.construction import Constructed, cast_weights, construct, has_own_loader
from harness.worker.context import Context
from harness.worker.invocation import Invocation, copy_model
from harness.worker.large_weights import construct_on_device
from harness.worker.loading import LoadedModel, ModelLoader
from harness.worker.package_builds import PackageBuilds
from harness.worker.state import KeptModels
from harness.worker.tensors import HALF_TYPES, Inputs, seed_everything, split_inputs


class Models:
    def __init__(self, context: Context) -> None:
        self._context, self._target = context, context.target
        self._reference_context = contextlib.ExitStack()
        self._loader = ModelLoader(None, None, 0, self._target)
        self._models: dict[str, nn.Module] = {}
        self.checkpoints: dict[str, nn.Module] = {}
        self._device_draws: dict[str, tuple[int, ...]] = {}
        self._kept = KeptModels()

    @property
    def are_trusted(self) -> bool:
        return self._loader.solution is None

    def invocation(self, placed: PlacedCall) -> Invocation:
        call, inputs = placed.call, Inputs(placed.arguments, self._context.inputs(placed.placements))
        self._target.begin_call(call.max_steps)
        return Invocation(self._models[call.instance], call, inputs)

    def loaded(self, constants: Mapping[str, Any]) -> LoadedModel:
        return self._loader.load(constants)

    def has_own_loader(self, request: protocol.HasOwnLoader) -> bool:
        return has_own_loader(self._models[request.instance])

    def get_device_draws(self, request: protocol.GetDeviceDraws) -> list[int]:
        return list(self._device_draws[request.instance])

    def load(self, request: protocol.Load) -> None:
        self._reference_context.close()
        if request.problem and not request.solution:
            self._reference_context.enter_context(
                self._target.running_reference("".join(request.problem.files.values()))
            )
        # Kept models need the module that their classes came from.
        if not self._loader.problem:
            self._loader = ModelLoader(request.problem, request.solution, request.seed, self._target)
            owner = request.solution or request.problem
            PackageBuilds(owner.import_paths if owner else (), self._context.extensions).install()
        self._loader.load(request.constants)

    def load_libraries(self, request: protocol.LoadLibraries) -> None:
        self.preload()

    def preload(self) -> None:
        if self._loader.problem and not self._models:
            self._target.load_libraries(self._loader.problem.source)

    def construct(self, request: protocol.Construct) -> list[protocol.Weight]:
        self.discard(protocol.Discard(request.instance))
        made = self._kept.get(request, lambda: self._construct(request))
        self._models[request.instance], self._device_draws[request.instance] = made.model, made.device_draws
        return made.weights

    def _construct(self, request: protocol.Construct) -> Constructed:
        loaded = self._loader.load(request.constants, request.sizes)

        def under(mode: contextlib.AbstractContextManager[Any]) -> Constructed:
            seed_everything(request.seed, self._target)
            arguments = loaded.init_inputs()
            seed_everything(request.seed, self._target)
            return construct(
                lambda: loaded.model_class(*arguments),
                mode,
                request.changes,
                self._context.inputs(request.tensors),
                lambda lazy: self._materialise(lazy, loaded.inputs, request.seed),
            )

        on_device = request.large_on_device and construct_on_device(
            under, self._target.generators()[-1], self._context.extensions.defines
        )
        made = on_device or under(contextlib.nullcontext())
        model = made.model
        cast_weights(model, self._loader.problem)
        if self._context.precision in HALF_TYPES:
            model.to(HALF_TYPES[self._context.precision])
        if request.compiled:
            os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
            model.compile()
        model = model.to(self._target.torch_device)
        if names := request.changes.state_dict:
            values = (tensor.clone() for tensor in self._context.inputs(request.tensors))
            model.load_state_dict(model.state_dict() | dict(zip(names, values, strict=True)), strict=False)
        return made._replace(model=model)

    def _materialise(self, model: nn.Module, get_inputs: Callable[[], Any], seed: int) -> None:
        """Call a model that has lazy layers, so that both sides draw those weights from the same seed."""
        # Whatever goes wrong here happens again in the first real call, which reports it.
        with contextlib.suppress(Exception):
            inputs = split_inputs(get_inputs(), self._target, self._context.precision)
            model.to(self._target.torch_device, HALF_TYPES.get(self._context.precision))
            invocation = Invocation(model, Call("", training=False), inputs)
            seed_everything(seed, self._target)
            with invocation.settings():
                invocation.forward()

    def discard(self, request: protocol.Discard) -> None:
        self._models.pop(request.instance, None)
        self.checkpoints.pop(request.instance, None)

    def trigger_build(self, request: protocol.TriggerBuild) -> None:
        loaded, half = self._loader.load(request.constants), HALF_TYPES.get(self._context.precision)

        def on_meta(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.to("meta", half if tensor.is_floating_point() else None)

        with torch.device("meta"):
            inputs = pytree.tree_map_only(torch.Tensor, on_meta, list(loaded.inputs()))
        with torch.no_grad():
            self._models[request.instance].to("meta").train(request.training)(*inputs)

    def checkpoint(self, request: protocol.Checkpoint) -> None:
        self.checkpoints.pop(request.instance, None)
        self.checkpoints[request.instance] = copy_model(self._models[request.instance], share_parameters=True)

    def roll_back(self, request: protocol.RollBack) -> None:
        self._models[request.instance] = copy_model(self.checkpoints[request.instance], share_parameters=True)

    def reset(self, request: protocol.Reset) -> None:
        self._models.clear()
        self.checkpoints.clear()
        if not (request.keeps_fresh_models and self._kept.are_usable):
            self._loader, self._kept = ModelLoader(None, None, 0, self._target), KeptModels()
        self._context.release_memory()
