"""Many clients at once against `serve`, with crashing and hanging solutions among their requests."""

import argparse
import os
import random
import secrets
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil

_PROBLEM = Path(__file__).parent / "noise_inputs/passes.py"
_SOLUTION = "import os\nclass ModelNew(Model):\n    def forward(self, x):\n        {}\n"
# Each forward, the status that it must get, and how often it is sent. A failure names its own request.
_KINDS = [
    ("return x.sin()  # {mark}", "pass", 8),
    ("return x.sin()[:1].flatten()[:{mark} % 1000 + 1]", "incorrect", 4),
    ("raise ValueError({mark})", "runtime_error", 3),
    ("print({mark}, flush=True); os.abort()", "crash", 3),
    ("while {mark}: pass", "timeout", 1),
    ("return {mark} {mark}", "compile_error", 1),
]


def ask(client: httpx.Client, number: int) -> tuple[bool, int]:
    """Return whether this request got its own, right answer, and how often the queue was full."""
    ((forward, status, _),) = random.Random(number).choices(_KINDS, [share for *_, share in _KINDS])
    mark, refusals = 7_000_000 + number, 0
    arguments = {"kernel_code": _SOLUTION.format(forward.format(mark=mark))}
    while (response := client.post("/tools/run_correctness", json=arguments)).status_code == 429:
        refusals += 1
        time.sleep(float(response.headers["Retry-After"]))
    reply = response.json()
    own = {"pass": "", "timeout": "", "incorrect": f"shape [{mark % 1000 + 1}]"}.get(status, str(mark))
    if not (is_right := reply["status"] == status and own in reply["text"]):
        print(f"request {number} should be {status}: {reply}")
    return is_right, refusals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=200)
    parser.add_argument("--clients", type=int, default=16)
    arguments = parser.parse_args()
    token = secrets.token_hex()
    flags = [
        "serve",
        "--port",
        "0",
        "--queue",
        "12",
        "--timeout",
        "3",
        "--policy",
        "quick",
        "--problem",
        str(_PROBLEM),
    ]
    server = psutil.Popen(
        [sys.executable, "-m", "harness", *flags],
        env={**os.environ, "KERNEL_HARNESS_TOKEN": token},
        stderr=subprocess.PIPE,
        text=True,
    )
    answers: list[tuple[bool, int]] = []
    try:
        address, headers = server.stderr.readline().split()[-1], {"Authorization": f"Bearer {token}"}
        with (
            httpx.Client(base_url=address, headers=headers, timeout=600, trust_env=False) as client,
            ThreadPoolExecutor(arguments.clients) as pool,
        ):
            for answer in pool.map(lambda number: ask(client, number), range(arguments.requests)):
                answers.append(answer)
                if len(answers) % 40 == 0:
                    held = [process.memory_info().rss >> 20 for process in (server, *server.children())]
                    print(
                        f"after {len(answers)}: the server holds {held[0]} MB, and its lasting processes"
                        f" {held[1:]}",
                        flush=True,
                    )
    finally:
        server.terminate()
    print(
        f"{sum(right for right, _ in answers)} of {len(answers)} right; {sum(count for _, count in answers)}"
        " answers of 429"
    )
    raise SystemExit(not all(right for right, _ in answers))


if __name__ == "__main__":
    main()
