"""The kinds of target. Each judges a workload's results: (the aim, what was reached, met or not).

`results` maps contestants to their figures, with jaxreg's own under "ours" and the peers' under
"peers". A figure that is missing reads as NaN.
"""

from dataclasses import dataclass
from math import isnan, nan

RUNTIME = 250e6  # bytes allowed for XLA's compiler and threads, whatever the size of X
FIGURES = {"warm": "warm", "first": "first call", "test loss": "test loss"}


def _best(results: dict, rival: str | None, figure: str) -> tuple[float, bool]:
    """The rival's figure, or the best peer's, and whether it is only a lower bound."""
    entries = [results.get(rival, {})] if rival else results["peers"]
    stopped = [(e["over"], True) for e in entries if "over" in e and figure != "test loss"]
    return min([(e[figure], False) for e in entries if figure in e] + stopped, default=(nan, False))


def _name(contestant: str | None) -> str:
    return f"`{contestant}`" if contestant else "the peer"


def _outcome(value: float, text: str, met: bool, bounded: bool = False) -> tuple[str, str]:
    if isnan(value):
        return "", "not measured"
    return text, "met" if met else "undecided" if bounded else "**missed**"


@dataclass(frozen=True)
class Beats:
    times: float
    rival: str | None = None
    figure: str = "warm"

    def judge(self, results):
        theirs, bounded = _best(results, self.rival, self.figure)
        ratio = theirs / results["ours"].get(self.figure, nan)
        margin = "no worse than" if self.times == 1 else f"{self.times:g}× as fast as"
        aim = f"{FIGURES[self.figure]} {margin} {_name(self.rival)}"
        reached = f"{'over ' * bounded}{ratio:.3g}×"
        return aim, *_outcome(ratio, reached, ratio >= self.times, bounded)


@dataclass(frozen=True)
class Within:
    times: float
    rival: str | None = None
    of: str = "ours"

    def judge(self, results):
        theirs, bounded = _best(results, self.rival, "warm")
        ratio = results.get(self.of, {}).get("warm", nan) / theirs
        who = "" if self.of == "ours" else f"{_name(self.of)} "
        aim = f"{who}within {self.times:g}× of {_name(self.rival)}"
        return aim, *_outcome(ratio, f"{ratio:.3g}×", ratio <= self.times, bounded)


@dataclass(frozen=True)
class Seconds:
    limit: float
    figure: str = "warm"

    def judge(self, results):
        seconds = results["ours"].get(self.figure, nan)
        aim = f"{FIGURES[self.figure]} at most {self.limit:g} s"
        return aim, *_outcome(seconds, f"{seconds:.3g} s", seconds <= self.limit)


@dataclass(frozen=True)
class Memory:
    share_of_X: float

    def judge(self, results):
        used = results["ours"].get("memory", nan)
        allowed = self.share_of_X * results["ours"].get("X", nan) + RUNTIME
        aim = f"memory at most {self.share_of_X:g}·X + {RUNTIME / 1e6:.0f} MB"
        reached = f"{used / 1e6:,.0f} of {allowed / 1e6:,.0f} MB"
        return aim, *_outcome(used, reached, used <= allowed)


@dataclass(frozen=True)
class Bytes:
    limit: float

    def judge(self, results):
        used = results["ours"].get("peak", nan)
        aim = f"the whole process within {self.limit / 1e9:g} GB"
        return aim, *_outcome(used, f"{used / 1e9:.2g} GB", used <= self.limit)


Target = Bytes | Beats | Within | Seconds | Memory
