"""Finds where a Triton kernel relies on its warps' lanes keeping in step, as they do on a GPU."""

from collections.abc import Iterator, Sequence

from harness.emulator.ptx import Instruction, Label


def reads_after_stores(statements: Sequence[Instruction | Label]) -> Iterator[Instruction]:
    """Yield each first use of global memory after a store to it, which may have been another lane's."""
    stores = any(_is_global(each, "st") for each in statements)
    has_stored = False
    for each in statements:
        if isinstance(each, Label):
            # A later store may come round to it.
            has_stored |= stores and _is_loop_head(each, statements)
        elif has_stored and _is_global(each, "ld", "atom", "red"):
            has_stored = False
            yield each
        elif each.name in ("bar", "barrier", "shfl"):
            has_stored = False
        else:
            has_stored |= _is_global(each, "st")


def _is_global(statement: Instruction | Label, *names: str) -> bool:
    return isinstance(statement, Instruction) and statement.name in names and bool(statement.choice("global"))


def _is_loop_head(label: Label, statements: Sequence[Instruction | Label]) -> bool:
    later = statements[statements.index(label) :]
    return any(
        isinstance(each, Instruction) and each.name == "bra" and label.name in each.operands for each in later
    )
