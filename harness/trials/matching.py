"""Finds which of a solution's weights are the reference's, whatever it calls them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass

from harness.worker.protocol import Weight


@dataclass(frozen=True)
class WeightGroup:
    """The numbers of weights that correspond. With several on each side, it isn't known which is which."""

    reference: tuple[int, ...]
    solution: tuple[int, ...]


def _by_name(weight: Weight) -> Hashable:
    return weight.name and (weight.name, weight.shape)


def _by_values(weight: Weight) -> Hashable:
    return weight.constant is None and (weight.digest, weight.shape)


def _by_role(weight: Weight) -> Hashable:
    return weight.layer, weight.attribute, weight.shape, _start(weight)


def _by_attribute(weight: Weight) -> Hashable:
    return weight.attribute, weight.shape, _start(weight)


def _by_start(weight: Weight) -> Hashable:
    return weight.is_parameter, weight.is_float, weight.shape, _start(weight)


def _start(weight: Weight) -> float | None:
    return weight.constant if starts_constant(weight) else None


def starts_constant(weight: Weight) -> bool:
    """Return whether a weight is initialised to a constant. A single element counts only at 0 or 1."""
    return weight.constant is not None and (weight.constant in (0, 1) or max(weight.shape, default=1) > 1)


class WeightMatching:
    def __init__(
        self, reference: Sequence[Weight], solution: Sequence[Weight], unseeded: Collection[str] = ()
    ) -> None:
        """The `unseeded` weights count as unequal, since `torch.empty` may find their old values."""
        self.reference, self.solution, self._unseeded = reference, solution, unseeded
        self.groups: list[WeightGroup] = []
        self._unmatched = (
            {number for number, weight in enumerate(reference) if weight.name},
            set(range(len(solution))),
        )
        for key in (_by_name, _by_values, _by_role, _by_attribute, _by_start):
            self._match(key)

    def _match(self, key: Callable[[Weight], Hashable]) -> None:
        classes: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for side, weights in enumerate((self.reference, self.solution)):
            for number in sorted(self._unmatched[side]):
                if label := key(weights[number]):
                    classes[label][side].append(number)
        for in_reference, in_solution in classes.values():
            if in_reference and len(in_reference) == len(in_solution):
                self._unmatched[0].difference_update(in_reference)
                self._unmatched[1].difference_update(in_solution)
                if starts_constant(self.reference[in_reference[0]]):
                    self.groups.append(WeightGroup(tuple(in_reference), tuple(in_solution)))
                else:
                    self.groups += [
                        WeightGroup((one,), (other,))
                        for one, other in zip(in_reference, in_solution, strict=True)
                    ]

    def name(self, group: WeightGroup) -> str:
        return " or ".join(str(self.reference[number].name) for number in group.reference[:3])

    def first(self, group: WeightGroup) -> tuple[Weight, Weight]:
        return self.reference[group.reference[0]], self.solution[group.solution[0]]

    def starts_equal(self, group: WeightGroup) -> bool:
        in_reference, in_solution = self.first(group)
        return in_reference.digest == in_solution.digest and in_reference.name not in self._unseeded

    @property
    def unmatched(self) -> list[str]:
        return [str(self.reference[number].name) for number in sorted(self._unmatched[0])]

    @property
    def unequal(self) -> list[WeightGroup]:
        """The random weights that seeding left different."""
        return [
            group
            for group in self.groups
            if not self.starts_equal(group) and not starts_constant(self.first(group)[0])
        ]

    @property
    def loads(self) -> dict[int, int]:
        """For each of the solution's unequal weights, its position in `unequal`."""
        return {group.solution[0]: position for position, group in enumerate(self.unequal)}

    @property
    def missing_values(self) -> tuple[str, ...]:
        """The names of the reference's random weights whose values the solution doesn't hold."""
        numbers = {*self._unmatched[0], *(group.reference[0] for group in self.unequal)}
        weights = (self.reference[number] for number in sorted(numbers))
        return tuple(str(weight.name) for weight in weights if not starts_constant(weight))

    @property
    def constant(self) -> list[WeightGroup]:
        """The float weights that start at the same constant on both sides."""
        weights = ((group, *self.first(group)) for group in self.groups)
        return [
            group
            for group, in_reference, in_solution in weights
            if in_reference.is_float
            and starts_constant(in_reference)
            and in_reference.constant == in_solution.constant
        ]

    def paths(self, groups: Sequence[WeightGroup], prefix: str) -> tuple[dict[str, str], dict[str, str]]:
        """Return each side's own names for these weights, keyed by paths made from the reference's names."""
        pairs = [
            (str(self.reference[in_reference].name), str(self.solution[in_solution].name))
            for group in groups
            if all(self.solution[number].name for number in group.solution)
            for in_reference, in_solution in zip(group.reference, group.solution, strict=True)
        ]
        return {prefix + in_reference: in_reference for in_reference, _ in pairs}, {
            prefix + in_reference: in_solution for in_reference, in_solution in pairs
        }

    def interchangeable(self, prefix: str) -> list[list[str]]:
        ambiguous = [group for group in self.groups if len(group.reference) > 1]
        return [
            [f"{prefix}{self.reference[number].name}" for number in group.reference] for group in ambiguous
        ]
