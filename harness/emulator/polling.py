"""Finds the instructions through which a thread listens to others: atomics, and the loads of a spin loop."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence

from harness.emulator.ptx import Instruction, Label


class Listeners:
    """Follows the registers of one function, whose statements are given in order."""

    def __init__(self, statements: Sequence[Instruction | Label]) -> None:
        self._readers: dict[str, list[Instruction]] = defaultdict(list)
        for each in statements:
            if isinstance(each, Instruction):
                for name in each.read_names:
                    self._readers[name].append(each)
        self._loop_branches = set(map(id, _loop_branches(statements)))
        self._swapped_words = _swapped_words([each for each in statements if isinstance(each, Instruction)])

    def marked(self, instruction: Instruction) -> Instruction:
        """Return the instruction, with `listens` set if it does."""
        if instruction.name == "atom":
            listens = any(name in self._readers for name in instruction.written_names)
        else:
            # `volatile` is put on plain data too, which may race like any other.
            listens = instruction.name == "ld" and bool(
                instruction.choice("relaxed", "acquire")
                or self._swapped_words.intersection(instruction.address_names)
                or (instruction.choice("volatile") and self._steers_a_loop(instruction))
            )
        return dataclasses.replace(instruction, listens=True) if listens else instruction

    def _steers_a_loop(self, load: Instruction) -> bool:
        names, seen = list(load.written_names), set[int]()
        for name in names:
            for reader in (each for each in self._readers.get(name, ()) if id(each) not in seen):
                # A value that leaves the function may steer its caller's loop.
                if id(reader) in self._loop_branches or (reader.name == "st" and reader.choice("param")):
                    return True
                seen.add(id(reader))
                names += reader.written_names
        return False


def _swapped_words(code: Sequence[Instruction]) -> set[str]:
    """An atomic on a half may be a loop that swaps the word around it. Return those words' addresses.

    Some compilers begin that loop with a plain load, which is part of the atomic all the same.
    """
    rounded = {each.operands[0] for each in code if each.name == "and" and each.operands[-1] == "-4"}
    swaps = (each for each in code if each.name == "atom" and each.choice("cas"))
    return rounded.intersection(name for each in swaps for name in each.address_names)


def _loop_branches(statements: Sequence[Instruction | Label]) -> Iterator[Instruction]:
    """Yield the branches that lie in a loop, or that skip one, as the test of an unrolled first turn does."""
    labels = {each.name: position for position, each in enumerate(statements) if isinstance(each, Label)}
    jumps = [
        (position, labels.get(each.operands[0], position), each)
        for position, each in enumerate(statements)
        if isinstance(each, Instruction) and each.name == "bra"
    ]
    loops = [(target, position) for position, target, _ in jumps if target < position]
    for position, target, branch in jumps:
        if any(position <= end and start <= max(position, target) for start, end in loops):
            yield branch
