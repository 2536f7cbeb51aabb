"""Runs nvcc's own stages, with its host and device halves side by side instead of one after the other."""

import contextlib
import os
import re
import shlex
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from harness.build.steps import Ended, Shell
from harness.userfile import digest

# Host preprocessor and front end; for each architecture, preprocessor, cicc and ptxas; then the join.
_KNOWN_PLAN = re.compile(r"EF(ECP*)+BH")
_KINDS = {
    "F": r"^cudafe\+\+ ",
    "C": r"^\S*cicc\"? ",
    "P": r"^ptxas ",
    "B": r"^fatbinary ",
    "E": r" -E ",
    "H": r" -c ",
}
_POLL_SECONDS = 0.005


def run_in_stages(command: str, output: str, shell: Shell) -> Ended:
    """Any plan of nvcc's but the known one is left to nvcc."""
    folder = Path(f"{output}.stages")
    folder.mkdir(exist_ok=True)
    plain = command.replace(f" -MD -MF {output}.d ", " ")
    lines = re.findall(
        r"^#\$ (.*)",
        shell(f"{plain} --dryrun --keep --keep-dir {shlex.quote(str(folder))}").log,
        re.MULTILINE,
    )
    variables = [line.partition("=") for line in lines if re.match(r"\w+=", line)]
    stages = [line for line in lines if not re.match(r"\w+=|rm ", line)]
    plan = "".join(
        next((kind for kind, pattern in _KINDS.items() if re.search(pattern, line)), "?") for line in stages
    )
    module_id = _KNOWN_PLAN.fullmatch(plan) and re.search(
        r'--gen_module_id_file --module_id_file_name "([^"]+)"', stages[1]
    )
    stub = module_id and re.search(r'--stub_file_name "([^"]+)"', stages[1])
    if not (module_id and stub and (gated := _gate_before(folder / Path(stub[1]).name))):
        return shell(command)
    # The halves share only this name, from which they derive those of static and unnamed things.
    Path(module_id[1]).write_text(f"_{digest(command)[:8]}_7_cuda_cu_{digest(output)[:8]}")
    exports = "".join(f"export {name}={shlex.quote(value.strip())}; " for name, _, value in variables)
    gate, gated_stub = gated
    front_end = (
        stages[1].replace(" --gen_module_id_file ", " ").replace(stub[0], f'--stub_file_name "{gated_stub}"')
    )
    host = [f"{stages[0]} -MD -MF {output}.host.d", front_end]
    device = [f"{stages[2]} -MD -MF {output}.d", *stages[3:-1]]
    return _run_halves(host, device, stages[-1], gate, lambda steps: shell(exports + " && ".join(steps)))


def _gate_before(stub: Path) -> tuple[Path, str] | None:
    """A named pipe, and the name of a file beside the stub that includes the pipe and then the stub."""
    gate, gated = stub.with_name("gate"), stub.with_name(f"gated.{stub.name}")
    try:
        gate.unlink(missing_ok=True)
        os.mkfifo(gate)
    except OSError:
        return None
    gated.write_text(f'#include "{gate.name}"\n#include "{stub.name}"\n')
    return gate, gated.name


def _run_halves(
    host: list[str], device: list[str], join: str, gate: Path, run: Callable[[list[str]], Ended]
) -> Ended:
    """The join needs the device's half only at its last line, so it parses the rest and waits at the gate."""
    with ThreadPoolExecutor(2) as pool:
        front = pool.submit(run, host)
        joined = pool.submit(lambda: run([join]) if front.result().ok else front.result())
        try:
            back = run(device)
        finally:
            while not wait([joined], _POLL_SECONDS).done:
                # This fails until there is a reader, which then finds the pipe empty and goes on.
                with contextlib.suppress(OSError):
                    os.close(os.open(gate, os.O_WRONLY | os.O_NONBLOCK))
    failures = (ended for ended in (front.result(), back, joined.result()) if not ended.ok)
    return next(failures, Ended(True, back.log + joined.result().log))
