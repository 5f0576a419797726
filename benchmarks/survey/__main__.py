"""Time jaxreg beside glmnet on real problems that the seed draws."""

import argparse
import os
import shutil

from benchmarks import report
from benchmarks.measure import SLOWING_NUMPY
from benchmarks.survey import verdicts
from benchmarks.survey.draw import COUNT, KINDS, kind_of, problems
from benchmarks.survey.race import compare


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.survey", description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("--kind", nargs="+", choices=KINDS, default=KINDS, help="only these kinds")
    parser.add_argument(
        "--number", nargs="+", type=int, default=range(COUNT), help=f"only these, 0 to {COUNT - 1}"
    )
    parser.add_argument("--no-extras", action="store_true", help="skip equal accuracy and defaults")
    parser.add_argument("--limit", type=int, default=20, help="seconds for one call (default 20)")
    parser.add_argument("--list", action="store_true", help="name the problems, and time nothing")
    parser.add_argument("--publish", action="store_true", help="write docs/performance.md")
    arguments = parser.parse_args()

    numbers = [number for number in arguments.number if kind_of(number) in arguments.kind]
    if not numbers:
        parser.error("none of these problems is of that kind")
    if min(arguments.seed, *numbers) < 0 or arguments.limit < 1:
        parser.error("the seed and the numbers must be at least 0, and the limit at least 1")
    if not arguments.list:
        if not shutil.which("Rscript"):
            parser.error("it needs an Rscript on PATH that can load glmnet")
        if slowing := [name for name in SLOWING_NUMPY if name in os.environ]:
            parser.error(f"unset {' and '.join(slowing)}, which would slow NumPy")

    results, titles = {}, {}
    for drawn in problems(arguments.seed, numbers):
        print(f"{drawn.number:2}  {drawn}", flush=True)
        titles[drawn.number] = str(drawn)
        if not arguments.list:
            results[drawn.number] = compare(drawn, arguments.limit, not arguments.no_extras)
            for comparison, pair in results[drawn.number].items():
                print(verdicts.line(comparison, pair), flush=True)
    if results:
        print(f"\n{verdicts.summary(results)}")
    if results and arguments.publish:
        report.publish("survey", verdicts.page(arguments.seed, titles, results))


if __name__ == "__main__":
    main()
