"""Turn the kept figures into Markdown."""

import json
import re
from math import inf
from pathlib import Path
from statistics import geometric_mean

from benchmarks.measure import result_file
from benchmarks.workloads import UNSEEN, WORKLOADS

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


def tables(names) -> str:
    """The figures of those workloads that have been run, and their targets."""
    main, others, verdicts, ratios = [], [], [], []
    for name in names:
        workload = WORKLOADS[name]
        files = {who: result_file(name, who) for who in workload.contestants()}
        results = {who: json.loads(f.read_text()) for who, f in files.items() if f.exists()}
        if not (ours := results.get(workload.ours)):
            continue
        peers = [who for who in (*workload.peers, *workload.slow) if results.get(who)]
        best = min(peers, key=lambda who: results[who].get("warm", inf), default=None)
        row = [f"`{name}`: {workload.title}", *cells(ours), "", "", "", "", ""]
        if best and "warm" in ours:
            theirs = results[best]
            ratio = (theirs.get("warm") or theirs["over"]) / ours["warm"]
            first, warm, _, violation = cells(theirs)
            row[5:] = (
                f"`{best}`",
                first,
                warm,
                violation,
                f"{'over ' * ('over' in theirs)}{ratio:.3g}×",
            )
            ratios += [ratio] * (name in UNSEEN)
        main.append(row)
        rest = (who for who in results if who not in (workload.ours, best))
        listed = [f"`{who}` {brief(results[who])}" for who in rest]
        others += [[f"`{name}`", "; ".join(listed)]] * bool(listed)
        results |= {"ours": ours, "peers": [results[who] for who in peers]}
        judged = [target.judge(results) for target in workload.targets]
        by_verdict = [
            "; ".join(
                f"{aim} ({found})"
                for aim, found, said in judged
                if (said == "met") == met and found
            )
            for met in (True, False)
        ]
        verdicts += [[f"`{name}`", *by_verdict]] * (name not in UNSEEN)
    header = ["Workload", "First", "Warm", "Memory", "Violation"]
    text = table([*header, "Fastest peer", "First", "Warm", "Violation", "Speed-up"], main)
    if ratios:
        text += (
            f"\nOver the {len(ratios)} `real-*` sets, the speed-up has a geometric mean of "
            f"{geometric_mean(ratios):.2g}× (target 5×) "
            f"and a least value of {min(ratios):.2g}× (target 1×).\n"
        )
    text += f"\n{table(['Workload', 'Targets met', 'Targets missed'], verdicts)}"
    return (
        f"{text}\n{table(['Workload', 'Other contestants: warm (first call, violation)'], others)}"
    )


def cells(result: dict) -> list[str]:
    """First call, warm, memory and violation."""
    if "warm" not in result:
        return ["", f"over {result['over']} s" if result else "failed", "", ""]
    mark = "†" * (result.get("share", 1) < 1)
    loss = f", test loss {result['test loss']:.4f}" if "test loss" in result else ""
    return [
        seconds(result["first"]) + mark,
        seconds(result["warm"]) + mark,
        f"{result['memory'] / 1e6:,.0f} MB" if "memory" in result else "",
        f"{result['violation']:.0e}{loss}" if "violation" in result else "",
    ]


def brief(result: dict) -> str:
    first, warm, _, violation = cells(result)
    return f"{warm} ({', '.join(filter(None, (first, violation)))})" if first else warm


def publish(part: str, body: str) -> None:
    """Write between that part's markers in the page."""
    start, end = f"<!-- {part}: start -->", f"<!-- {part}: end -->"
    text, new = PAGE.read_text(encoding="utf-8"), f"{start}\n\n{body}\n{end}"
    PAGE.write_text(re.sub(f"(?s){start}.*{end}", lambda _: new, text), encoding="utf-8")


def seconds(value: float) -> str:
    return f"{value * 1e3:.3g} ms" if value < 0.1 else f"{value:.3g} s"


def table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])
