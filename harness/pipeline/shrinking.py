"""Chooses smaller sizes for a problem, so that the emulator can run it in seconds."""

import itertools
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from harness.spec.constants import whole_numbers
from harness.spec.solution import Solution
from harness.spec.sources import without_comments

Constants = Mapping[str, Any]
# Gives about how many operations a call takes, or None if the reference can't take the constants.
CostOf = Callable[[Constants], int | None]

# Kernel sizes, strides and the like are at most this, and are left alone.
_SMALL = 4
# A size keeps its remainder by the first of these that gets the problem small enough.
_MODULI = (256, 128, 64, 32, 16, 8, 4, 2, 1)
_TILE_WORDS = re.compile(r"(?i)thread|block|tile|warp|launch_bounds|lane|shfl|offset|dim3|<<<|\bB[MNKS]\b")
_MAX_TILE = 1024
_MAX_LONG_SHAPES = 3


def named_sizes(solution: Solution, sizes: Collection[int]) -> set[int]:
    """Return the sizes that the solution spells out, alone or in a product, other than as a tile's."""
    literals: set[int] = set()
    for path, text in solution.files.items():
        code = without_comments(path, text).replace("\\n", "\n")
        # A solution may repeat the problem's constants, and its functions that use them.
        code = re.sub(r"(?m)^[a-z_, =]+ = [\d *(),]+$", "", code) if "def get_inputs" in code else code
        for line in code.split("\n"):
            numbers = map(int, re.findall(r"(?<![\w.])(\d{1,12})(?:\.0*)?[fuUlL]*\b(?!\.)", line))
            literals.update(each for each in numbers if each > _MAX_TILE or not _TILE_WORDS.search(line))
    products = itertools.combinations_with_replacement(sizes, 2)
    factors = {
        size
        for pair in products
        if math.prod(pair) in literals and math.prod(pair) > _MAX_TILE
        for size in pair
    }
    return factors | (literals & set(sizes))


class Shrinker:
    """Equal sizes stay equal and unequal ones unequal, so that mixing two up still shows."""

    def __init__(self, sizes: Constants, cost_of: CostOf) -> None:
        self._sizes, self._cost_of = sizes, cost_of
        self.numbers = sorted({number for value in sizes.values() for number in whole_numbers(value)})
        # What each number has become.
        self._now = {number: number for number in self.numbers}
        # The smallest modulus that a remainder was kept by.
        self.modulus = _MODULI[0]

    def changes(self, now: Mapping[int, int] | None = None) -> dict[str, Any]:
        now = now or self._now
        values = {
            name: now[value] if isinstance(value, int) else type(value)(now[each] for each in value)
            for name, value in self._sizes.items()
        }
        return {name: value for name, value in values.items() if value != self._sizes[name]}

    def doubled(self) -> dict[str, Any]:
        """Return changes that make each shrunken size at least twice as large, up to its true size."""
        step = self.modulus
        now = {number: min(number, size + -(-size // step) * step) for number, size in self._now.items()}
        # The reference may need one size to be a multiple of another.
        exact = {number: min(number, 2 * size) for number, size in self._now.items()}
        return self.changes(now if self.cost(now) < math.inf else exact)

    def has_changed(self, numbers: Collection[int]) -> bool:
        return any(self._now[each] != each for each in numbers)

    def cost(self, now: Mapping[int, int] | None = None) -> float:
        return self._cost_of(self.changes(now)) or math.inf

    def shrink(self, budget: float, held: Collection[int] = ()) -> None:
        """Halve the largest size, again and again, until a call costs no more than the budget."""
        for modulus in _MODULI:
            open_numbers = {number for number in self.numbers if number > _SMALL and number not in held}
            while open_numbers and (cost := self.cost()) > budget:
                number = max(open_numbers, key=self._now.__getitem__)
                smaller = self._steps(number, modulus, cost / budget, open_numbers)
                if chosen := next((each for each in smaller if self.cost(each) < cost), None):
                    self._now, self.modulus = chosen, modulus
                else:
                    open_numbers.remove(number)

    def _steps(
        self, number: int, modulus: int, excess: float, others: Collection[int]
    ) -> Iterator[dict[int, int]]:
        steps = [{**self._now, number: each} for each in self._candidates(number, modulus, excess)]
        yield from steps
        if steps and self.cost(steps[0]) == math.inf:
            # The reference may need one size to be a multiple of another.
            for other in sorted(set(others) - {number}):
                halved = {**self._now, **{each: self._now[each] // 2 for each in (number, other)}}
                if len(set(halved.values())) == len(halved):
                    yield halved

    def _candidates(self, number: int, modulus: int, excess: float) -> list[int]:
        now, taken = self._now[number], set(self._now.values())
        # Far from the budget, larger steps save measuring.
        target = now // (8 if excess > 512 and now > 8 * _MAX_TILE else 2)
        below = range(target - (target - number) % modulus, 1, -modulus)
        above = range(target + 1 + (number - target - 1) % modulus, now, modulus)
        return [each for each in (*below[:3], *above[:2]) if each not in taken][:3]

    def long_shapes(self, budget: float, held: Collection[int]) -> list[dict[str, Any]]:
        """Return changes that each make one size longer than a block can be, or as long as it really is."""
        shapes = []
        for number in (each for each in reversed(self.numbers) if self._now[each] < each):
            beyond_block = 2 * _MAX_TILE + number % _MAX_TILE
            # A solution that names a size may have a special path for it, which expects the other sizes too.
            sizes = [number] * (number not in held) + [beyond_block] * (
                self._now[number] < _MAX_TILE < beyond_block < number
            )
            longer = ({**self._now, number: size} for size in sizes)
            if found := next((each for each in longer if self.cost(each) <= budget), None):
                changed = {**self._sizes, **self.changes(found)}
                usual = {**self._sizes, **self.changes()}
                shapes.append({name: value for name, value in changed.items() if value != usual[name]})
        return shapes[:_MAX_LONG_SHAPES]
