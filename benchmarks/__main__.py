"""Time jaxreg beside its peers, and write the figures into docs/performance.md."""

import argparse
import os
import sys
from fnmatch import filter as matching

from benchmarks import machine, report
from benchmarks.measure import measure
from benchmarks.workloads import WORKLOADS


def main() -> None:
    epilog = f"adelie runs in the interpreter $ADELIE_PYTHON. Workloads: {', '.join(WORKLOADS)}"
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=epilog)
    parser.add_argument("workloads", nargs="*", default=["*"], help="names, or patterns: 'small-*'")
    parser.add_argument("--only", metavar="CONTESTANT", help="a name or pattern: '*jaxreg*'")
    parser.add_argument("--all", action="store_true", help="include the peers that are far behind")
    parser.add_argument("--limit", type=int, default=120, help="seconds for one call (default 120)")
    parser.add_argument("--no-docs", action="store_true", help="leave the page as it is")
    parser.add_argument("--oldest", metavar="PYTHON", help="with the oldest JAX, for jaxreg.oldest")
    arguments = parser.parse_args()

    # These need an interpreter of their own, and are left out without one.
    interpreters = {"jaxreg.oldest": arguments.oldest, "adelie": os.environ.get("ADELIE_PYTHON")}
    gpu = machine.gpu()
    runs = {}
    for pattern in arguments.workloads:
        names = [name for name in matching(WORKLOADS, pattern) if gpu or not WORKLOADS[name].gpu]
        if not names:
            parser.error(f"no workload that can run here matches {pattern!r}")
        for name in names:
            everyone = WORKLOADS[name].contestants(slow=arguments.all)
            everyone = [who for who in everyone if interpreters.get(who, sys.executable)]
            if chosen := matching(everyone, arguments.only or "*"):
                runs[name] = chosen
    if not runs:
        parser.error(f"no contestant in these workloads matches {arguments.only!r}")

    for name, contestants in runs.items():
        for contestant in contestants:
            python = interpreters.get(contestant, sys.executable)
            cells = report.cells(measure(name, contestant, arguments.limit, python))
            print(f"{name:20}{contestant:24}", *(f"{cell:>10}" for cell in cells), flush=True)
    print(f"\n{report.tables(runs)}")
    if not arguments.no_docs:
        report.publish("results", f"{machine.describe(gpu)}\n\n{report.tables(WORKLOADS)}")


if __name__ == "__main__":
    main()
