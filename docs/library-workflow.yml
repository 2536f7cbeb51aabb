# Runs a CUDA library's tests on a runner that has no GPU.
# Set the repository variable KERNEL_HARNESS_URL to the git URL from which you install kernel-harness.
name: CUDA tests on the emulator

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  emulate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # Add what your build and your tests need.
      - run: python -m pip install "kernel-harness[nvcc] @ git+$KERNEL_HARNESS_URL" setuptools wheel pytest
        env:
          KERNEL_HARNESS_URL: ${{ vars.KERNEL_HARNESS_URL }}
      - uses: actions/cache/restore@v4
        with:
          path: ~/.cache/kernel-harness
          key: kernel-harness-${{ github.run_id }}
          restore-keys: kernel-harness-
      - run: kernel-harness emulate -- python -m pip install --editable .
      - run: kernel-harness emulate -- python -m pytest -rs
      # The builds are worth keeping even if a test has failed.
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() }}
        with:
          path: ~/.cache/kernel-harness
          key: kernel-harness-${{ github.run_id }}-${{ github.run_attempt }}
