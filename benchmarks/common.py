"""Markdown tables, timing and peak memory measurement for the benchmarks."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np

_BYTES_PER_KIB = 1024
_RESET_PEAK_MEMORY = "5"  # The value of /proc/PID/clear_refs that resets VmHWM.

# Runs the CLI, and prints the process's peak memory in KiB as the last line of standard output.
_CLI_WRAPPER_SOURCE = """
import atexit, sys
from topotex.cli import main
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
main(sys.argv[1:])
"""


def print_table(title, header, rows):
    """Print a Markdown table. Floats get three decimal digits."""
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header)):
        print("| " + " | ".join(row) + " |")
    for row in rows:
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)


def measure_seconds(*functions, rounds=5, clock=time.process_time):
    """Return each function's median time over interleaved calls, after one warm-up call each."""
    times = np.empty((rounds + 1, len(functions)))
    for round_times in times:
        for index, function in enumerate(functions):
            start = clock()
            function()
            round_times[index] = clock() - start
    return np.median(times[1:], axis=0)


def format_milliseconds(seconds):
    return f"{1000 * seconds:,.{1 if seconds < 0.1 else 0}f} ms"


def read_memory(field, process="self"):
    """Return a process's current (VmRSS) or peak (VmHWM) memory in bytes. Linux only."""
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return _BYTES_PER_KIB * next(int(line.split()[1]) for line in lines if line.startswith(field))


def measure_extra_memory(function):
    """Return the peak increase of this process's resident memory during a call, in bytes."""
    import ctypes

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text(_RESET_PEAK_MEMORY)
    baseline = read_memory("VmRSS")
    function()
    return read_memory("VmHWM") - baseline


def run_command(*arguments, **options):
    """Run topotex in a subprocess. Return its wall time in seconds and peak memory in bytes."""
    command = [sys.executable, "-c", _CLI_WRAPPER_SOURCE, *map(str, arguments)]
    start = time.perf_counter()
    process = subprocess.run(command, capture_output=True, text=True, **options)
    if process.returncode:
        raise RuntimeError(process.stderr)
    return time.perf_counter() - start, _BYTES_PER_KIB * int(process.stdout.split()[-1])


def run_tables(parser, tables):
    """Parse the command line, and print the tables that `--tables` selects."""
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    options = parser.parse_args()
    for name in options.tables:
        tables[name](options)
