"""kernel-harness from a checkout. Installed, the same program is `kernel-harness`."""

from harness.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
