"""The flags with which `leaderboard` and `compare` make the choices of the page's controls."""

from argparse import ArgumentParser, Namespace

from harness.leaderboard.measures import CHOICES, View

_HELP = {
    "clock": "the whole call's, or the GPU's own",
    "phase": "which pass",
    "baseline": "the reference, the reference under torch.compile, or the better of the two",
}


def add_flags(parser: ArgumentParser) -> None:
    for name, choices in CHOICES.items():
        text = f"{_HELP[name]} (default: %(default)s)"
        parser.add_argument(f"--{name}", choices=choices, default=choices[0], help=text)
    parser.add_argument("--level", default="", metavar="N", help="only this level of KernelBench")


def view_of(arguments: Namespace) -> View:
    return View(arguments.clock, arguments.phase, arguments.baseline)
