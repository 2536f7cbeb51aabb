"""Pairs the reference's parameters and buffers with the solution's, whatever it calls them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from harness.worker.construction import Slot


@dataclass(frozen=True)
class Group:
    """Slots that correspond. With several on each side, it isn't known which is which."""

    reference: tuple[int, ...]
    solution: tuple[int, ...]


def _by_name(slot: Slot) -> Hashable:
    return slot.name and (slot.name, slot.shape)


def _by_values(slot: Slot) -> Hashable:
    return slot.constant is None and (slot.digest, slot.shape)


def _by_role(slot: Slot) -> Hashable:
    return slot.layer, slot.attribute, slot.shape, _start(slot)


def _by_attribute(slot: Slot) -> Hashable:
    return slot.attribute, slot.shape, _start(slot)


def _by_start(slot: Slot) -> Hashable:
    return slot.is_parameter, slot.is_float, slot.shape, _start(slot)


def _start(slot: Slot) -> float | None:
    return slot.constant if starts_constant(slot) else None


def starts_constant(slot: Slot) -> bool:
    """A lone random number is constant too, so a single element counts only at 0 or 1."""
    return slot.constant is not None and (slot.constant in (0, 1) or max(slot.shape, default=1) > 1)


class Pairing:
    def __init__(self, reference: Sequence[Slot], solution: Sequence[Slot]) -> None:
        self.reference, self.solution = reference, solution
        self.groups: list[Group] = []
        self._free = (
            {number for number, slot in enumerate(reference) if slot.name},
            set(range(len(solution))),
        )
        for key in (_by_name, _by_values, _by_role, _by_attribute, _by_start):
            self._pair(key)

    def _pair(self, key: Callable[[Slot], Hashable]) -> None:
        classes: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for side, slots in enumerate((self.reference, self.solution)):
            for number in sorted(self._free[side]):
                if label := key(slots[number]):
                    classes[label][side].append(number)
        for ours, theirs in classes.values():
            if ours and len(ours) == len(theirs):
                self._free[0].difference_update(ours)
                self._free[1].difference_update(theirs)
                if starts_constant(self.reference[ours[0]]):
                    self.groups.append(Group(tuple(ours), tuple(theirs)))
                else:
                    self.groups += [Group((one,), (other,)) for one, other in zip(ours, theirs, strict=True)]

    def name(self, group: Group) -> str:
        return " or ".join(str(self.reference[number].name) for number in group.reference[:3])

    def first(self, group: Group) -> tuple[Slot, Slot]:
        return self.reference[group.reference[0]], self.solution[group.solution[0]]

    def starts_equal(self, group: Group) -> bool:
        ours, theirs = self.first(group)
        return ours.digest == theirs.digest

    @property
    def unpaired(self) -> list[str]:
        return [str(self.reference[number].name) for number in sorted(self._free[0])]

    @property
    def unequal(self) -> list[Group]:
        """Random weights that seeding left different."""
        return [
            group
            for group in self.groups
            if not self.starts_equal(group) and not starts_constant(self.first(group)[0])
        ]

    @property
    def constant(self) -> list[Group]:
        """Floats that start at the same constant on both sides."""
        slots = ((group, *self.first(group)) for group in self.groups)
        return [
            group
            for group, ours, theirs in slots
            if ours.is_float and starts_constant(ours) and ours.constant == theirs.constant
        ]

    def labels(self, groups: Sequence[Group], prefix: str) -> tuple[dict[str, str], dict[str, str]]:
        """For each side, its own name for each tensor, under a label made of the reference's name."""
        pairs = [
            (str(self.reference[ours].name), str(self.solution[theirs].name))
            for group in groups
            if all(self.solution[number].name for number in group.solution)
            for ours, theirs in zip(group.reference, group.solution, strict=True)
        ]
        return {prefix + ours: ours for ours, _ in pairs}, {prefix + ours: theirs for ours, theirs in pairs}

    def interchangeable(self, prefix: str) -> list[list[str]]:
        ambiguous = [group for group in self.groups if len(group.reference) > 1]
        return [
            [f"{prefix}{self.reference[number].name}" for number in group.reference] for group in ambiguous
        ]
