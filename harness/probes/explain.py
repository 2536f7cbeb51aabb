"""Finds what matters about a size at which the solution is wrong, and the least call that still fails."""

from dataclasses import replace

from harness.probes.attempt import Attempt, ProbeCall
from harness.probes.prober import Prober
from harness.probes.sizes import yaml_name


class Explainer:
    def __init__(self, prober: Prober, attempt: Attempt) -> None:
        self._prober, self._attempt = prober, attempt

    def explained(self) -> Attempt:
        attempt, sizes = self._attempt, self._prober.sizes
        size = next((each for each in sizes.items if each.name == attempt.size), None)
        if attempt.kind == "size" and size:
            rule, limit = self._rule(
                size.name, attempt.calls[0].shape[size.name], sizes.start[size.name], size.step
            )
            self._attempt = replace(
                self._attempt, condition=f"{sizes.spelled(size.name)} {rule}", limit=limit
            )
        if attempt.kind in ("size", "empty", "many", "layout", "alignment", "values", "stream"):
            self._shrink()
        return self._attempt

    def _fails(self, name: str, value: int, is_kept: bool = False) -> bool:
        """Try one size at another value. If it fails so and `is_kept`, that becomes the attempt."""
        (last,) = self._attempt.calls
        call = replace(last, shape={**last.shape, name: value})
        outcome = self._prober.attempt(call)
        if outcome.is_wrong and is_kept:
            self._attempt = replace(self._attempt, calls=(call,), outcome=outcome)
        return outcome.is_wrong

    def _rule(self, name: str, value: int, right: int, step: int) -> tuple[str, str | None]:
        """The solution is wrong at `value`, and was right at `right` with the other sizes as declared.

        Return the rule in words, and a limit that rules such sizes out.
        """
        if value == 1:
            return "is 1", None
        power = 1 << value.bit_length()
        if value > right and self._fails(name, power):
            low, high = right, value
            # Limits are powers of two.
            while (middle := 1 << (high - 1).bit_length() - 1) > low and self._fails(
                name, middle, is_kept=True
            ):
                high = middle
            most = max(low, middle)
            return f"is over {most}", f"at_most: {{{yaml_name(name)}: {most}}}"
        factors = [
            step << shift for shift in range(1, 12) if right % (step << shift) == 0 or step << shift < right
        ]
        low, high = 0, len(factors)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if self._fails(name, 3 * factors[middle]) else (low, middle)
        if low < len(factors) and value % factors[low]:
            return (
                f"isn't a multiple of {factors[low]}",
                f"multiple_of: {{{yaml_name(name)}: {factors[low]}}}",
            )
        return f"is {value}" if self._fails(name, power) else "isn't a power of two", None

    def _shrink(self) -> None:
        """Make each size as small as it can be while the same probe fails, and its plain call doesn't."""
        kind = self._attempt.kind
        if self._attempt.calls[0].arrangement.is_sampled:
            return
        for size in self._prober.sizes.items:
            if size.name == self._attempt.size:
                continue
            (call,) = self._attempt.calls
            for value in (size.step * each for each in ((1,) if kind == "size" else (2, 16))):
                plain = ProbeCall({**call.shape, size.name: value})
                if value >= call.shape[size.name]:
                    break
                is_own = kind in ("size", "empty", "many") or self._prober.attempt(plain).is_right
                if is_own and self._fails(size.name, value, is_kept=True):
                    break
