"""Time jaxreg beside its peers, and write the figures into docs/performance.md."""

import argparse
from fnmatch import filter as matching

from benchmarks import machine, report
from benchmarks.measure import measure
from benchmarks.workloads import WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, epilog=f"workloads: {', '.join(WORKLOADS)}"
    )
    parser.add_argument("workloads", nargs="*", default=["*"], help="names, or patterns: 'small-*'")
    parser.add_argument("--only", metavar="CONTESTANT", help="a name or pattern: '*jaxreg*'")
    parser.add_argument("--all", action="store_true", help="include the peers that are far behind")
    parser.add_argument("--limit", type=int, default=120, help="seconds for one call (default 120)")
    parser.add_argument("--no-docs", action="store_true", help="leave the page as it is")
    arguments = parser.parse_args()

    gpu = machine.gpu()
    runs = {}
    for pattern in arguments.workloads:
        names = [name for name in matching(WORKLOADS, pattern) if gpu or not WORKLOADS[name].gpu]
        if not names:
            parser.error(f"no workload that can run here matches {pattern!r}")
        for name in names:
            everyone = WORKLOADS[name].contestants(slow=arguments.all)
            if chosen := matching(everyone, arguments.only or "*"):
                runs[name] = chosen
    if not runs:
        parser.error(f"no contestant in these workloads matches {arguments.only!r}")

    for name, contestants in runs.items():
        for contestant in contestants:
            cells = report.cells(measure(name, contestant, arguments.limit))
            print(f"{name:16}{contestant:24}", *(f"{cell:>10}" for cell in cells), flush=True)
    print("\n" + "".join(map(report.section, runs)))
    if not arguments.no_docs:
        report.publish(machine.describe(gpu))


if __name__ == "__main__":
    main()
