"""The survey's output: a line for each comparison, and the targets as met or missed."""

from math import isnan
from statistics import fmean, geometric_mean, median

from benchmarks.report import seconds, table
from benchmarks.survey.draw import KINDS, kind_of
from benchmarks.survey.race import TOLERANCE, Pair, Run

MEAN_SPEED_UP = 3  # on the same grid, and with each library's defaults
SPARSE_SPEED_UP, SPARSE_AT_EQUAL_ACCURACY = 0.5, 2
SLACK = 0.010  # seconds by which a dense problem may trail
ROUNDING = 1.01  # the violation is recomputed in another order than the certificate


def line(comparison: str, pair: Pair) -> str:
    runs = {"jaxreg": pair.ours, "glmnet": pair.theirs}
    times = "".join(f"{who} {_time(run):11}{_quality(run):17}" for who, run in runs.items())
    notes = "; ".join(f"{who}: {note}" for who, run in runs.items() for note in run.notes)
    return f"    {comparison:16}{times}{_ratio(pair):>7}  {notes}".rstrip()


def summary(results: dict[int, dict[str, Pair]]) -> str:
    """`results` holds each problem's comparisons, by its number."""

    def pairs(comparison, kinds=KINDS):
        chosen = {n: found for n, found in results.items() if kind_of(n) in kinds}
        return {n: found[comparison] for n, found in chosen.items() if comparison in found}

    grid, defaults = pairs("same grid"), pairs("defaults")
    dense = pairs("same grid", [kind for kind in KINDS if kind != "sparse"])
    lines = [
        *(f"{kind}: {_mean_text(own)}" for kind in KINDS if (own := pairs("same grid", [kind]))),
        f"All: {_mean_text(grid)}",
        *_caveats(grid),
        "",
        _mean_target("geometric mean", grid),
        _each(f"certified to {TOLERANCE:g}", grid, _certified),
        _each(f"dense problems no slower, give or take {seconds(SLACK)}", dense, _no_slower),
        _each_ratio("sparse problems", pairs("same grid", ["sparse"]), SPARSE_SPEED_UP),
        _each_ratio("sparse at equal accuracy", pairs("equal accuracy"), SPARSE_AT_EQUAL_ACCURACY),
        _mean_target("defaults: geometric mean", defaults),
        _test_loss_target(defaults),
        *(f"With the defaults: {caveat}" for caveat in _caveats(defaults)),
    ]
    return "\n".join(lines)


def page(seed: int, titles: dict[int, str], results: dict[int, dict[str, Pair]]) -> str:
    """The summary and every problem, as Markdown."""
    rows = []
    for number, found in results.items():
        grid, extras = found["same grid"], map(found.get, ("equal accuracy", "defaults"))
        times = _time(grid.ours), _time(grid.theirs), f"{grid.theirs.violation:.0e}", _ratio(grid)
        rows.append(
            [str(number), titles[number], *times, *(_ratio(p) if p else "" for p in extras)]
        )
    header = ["", "Problem", "jaxreg", "glmnet", "Its violation", "Speed-up"]
    listed = table([*header, "At equal accuracy", "With the defaults"], rows)
    return f"Seed {seed}:\n\n```text\n{summary(results)}\n```\n\n{listed}"


def _time(run: Run) -> str:
    return "failed" if isnan(run.seconds) else f"{'over ' * run.stopped}{seconds(run.seconds)}"


def _quality(run: Run) -> str:
    if not isnan(run.violation):
        return f"violation {run.violation:.0e}"
    return "" if isnan(run.test_loss) else f"loss {run.test_loss:.4g}"


def _ratio(pair: Pair) -> str:
    if isnan(pair.ratio):
        return "-"
    return f"{'<' * pair.ours.stopped}{'>' * pair.theirs.stopped}{pair.ratio:.3g}×"


def _timed(pairs):
    return {number: pair for number, pair in pairs.items() if not isnan(pair.ratio)}


def _mean(pairs):
    return geometric_mean(pair.ratio for pair in _timed(pairs).values())


def _mean_text(pairs):
    if not (timed := _timed(pairs)):
        return "no ratio"
    worst = min(timed, key=lambda number: timed[number].ratio)
    return f"{_mean(pairs):.3g}× over {len(timed)}; the worst is {worst}, at {_ratio(timed[worst])}"


def _caveats(pairs):
    tests = {
        "jaxreg failed, so the mean leaves out": lambda p: isnan(p.ours.seconds),
        "glmnet failed, so the mean leaves out": lambda p: isnan(p.theirs.seconds),
        "both were stopped, so the mean leaves out": lambda p: p.ours.stopped and p.theirs.stopped,
        "jaxreg was stopped, so the mean flatters it on": lambda p: (
            p.ours.stopped > p.theirs.stopped
        ),
        "glmnet was stopped, so the mean flatters it on": lambda p: (
            p.theirs.stopped > p.ours.stopped
        ),
        "glmnet ended a path early, so it did less work on": lambda p: p.theirs.incomplete,
    }
    found = {text: [n for n, pair in pairs.items() if test(pair)] for text, test in tests.items()}
    return [f"{text} {_listed(numbers)}" for text, numbers in found.items() if numbers]


def _finished(run):
    return not (run.stopped or isnan(run.seconds))


def _certified(pair):
    return pair.ours.violation <= ROUNDING * TOLERANCE and not pair.ours.incomplete


def _no_slower(pair):
    return _finished(pair.ours) and not pair.ours.seconds > pair.theirs.seconds + SLACK


def _each_ratio(aim, pairs, least):
    return _each(
        f"{aim} at least {least}×", pairs, lambda p: _finished(p.ours) and not p.ratio < least
    )


def _each(aim, pairs, passes):
    if not pairs:
        return _verdict(aim)
    missed = [number for number, pair in pairs.items() if not passes(pair)]
    return _verdict(aim, not missed, f"not {_listed(missed)}" if missed else f"all {len(pairs)}")


def _mean_target(aim, pairs):
    aim = f"{aim} at least {MEAN_SPEED_UP}×"
    if not _timed(pairs):
        return _verdict(aim)
    finished = all(_finished(pair.ours) for pair in pairs.values())
    return _verdict(aim, finished and _mean(pairs) >= MEAN_SPEED_UP, _mean_text(pairs))


def _test_loss_target(pairs):
    aim = "defaults: test loss no worse in the mean"
    losses = [(pair.ours.test_loss, pair.theirs.test_loss) for pair in pairs.values()]
    if not (losses := [both for both in losses if not any(map(isnan, both))]):
        return _verdict(aim)
    ours, theirs = map(fmean, zip(*losses, strict=True))
    typical = median(a - b for a, b in losses)
    found = f"{ours:.4g} against {theirs:.4g} over {len(losses)}; median difference {typical:+.1e}"
    return _verdict(aim, ours <= theirs, found)


def _verdict(aim, met=None, found="not measured"):
    return f"{'' if met is None else 'met' if met else 'MISSED':8}{aim} ({found})"


def _listed(numbers):
    return ", ".join(map(str, numbers))
