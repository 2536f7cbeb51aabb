"""The command line. Each command imports what it needs, so that `--help` and `list` never load torch."""

import os
import signal
import sys
from collections.abc import Sequence

from harness.cli import exits
from harness.cli.arguments import parse
from harness.report import terminal
from harness.result import Stop
from harness.userfile import UsageError


def main(argv: Sequence[str] | None = None) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        arguments = parse(sys.argv[1:] if argv is None else list(argv))
        return int(arguments.command(arguments))
    except (UsageError, Stop) as error:
        terminal.console(stderr=True).print(terminal.plain(f"error: {error}", "red"), soft_wrap=True)
        return exits.for_statuses([error.status]) if isinstance(error, Stop) else exits.BAD_USAGE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
