"""Runs nvcc's own stages, with its host and device halves side by side instead of one after the other."""

import re
import shlex
from concurrent.futures import ThreadPoolExecutor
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
    if not module_id:
        return shell(command)
    # The halves share only this name, from which they derive those of static and unnamed things.
    Path(module_id[1]).write_text(f"_{digest(command)[:8]}_7_cuda_cu_{digest(output)[:8]}")
    exports = "".join(f"export {name}={shlex.quote(value.strip())}; " for name, _, value in variables)
    host = [f"{stages[0]} -MD -MF {output}.host.d", stages[1].replace(" --gen_module_id_file ", " ")]
    device = [f"{stages[2]} -MD -MF {output}.d", *stages[3:-1]]
    with ThreadPoolExecutor(2) as pool:
        front, back = pool.map(lambda half: shell(exports + " && ".join(half)), (host, device))
    if not (front.ok and back.ok):
        return back if front.ok else front
    joined = shell(exports + stages[-1])
    return Ended(joined.ok, back.log + joined.log if joined.ok else joined.log)
