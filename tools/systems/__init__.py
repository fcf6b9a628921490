"""Runs the tests on Windows under Wine, and on 64-bit Arm under QEMU: `python -m tools.systems --help`."""
