"""Time us beside each peer, on one pinned core and the same inputs, after checking that the outputs agree.

TN4ML_PYTHON=... TNAD_REFERENCE_DATA=... python -m benchmarks.speed [MODULE...]

docs/speed.md says how to set it up.
"""

import os
import sys
from importlib import import_module

MODULES = ("pipeline", "inference", "mps", "autoencoder")


def main(modules: list[str]) -> None:
    # Before any library sizes its thread pools. Peers in other processes inherit both.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ.update(dict.fromkeys(("PJRT_NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"))
    lines = ["| what | against | ours | theirs | unit | we are |", "| --- " * 6 + "|"]
    for name in modules:
        for row in import_module(f"benchmarks.{name}").measure_rows():
            ratio = row["peer"] / row["ours"]
            verdict = f"{ratio:.1f}× faster" if ratio >= 1 else f"{1 / ratio:.2f}× slower"
            lines.append("| {what} | {against} | {ours:.3g} | {peer:.3g} | {unit} | {0} |".format(verdict, **row))
            print(lines[-1], file=sys.stderr, flush=True)
    print(*lines, sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:] or list(MODULES))
