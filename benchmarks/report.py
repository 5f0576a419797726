"""Turn the kept figures into Markdown."""

import json
import re
from pathlib import Path

from benchmarks.measure import result_file
from benchmarks.workloads import WORKLOADS

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
START, END = "<!-- results: start -->", "<!-- results: end -->"


def section(name: str) -> str:
    """One workload's figures and targets, or nothing if it has not been run."""
    workload = WORKLOADS[name]
    files = {who: result_file(name, who) for who in workload.contestants()}
    results = {who: json.loads(file.read_text()) for who, file in files.items() if file.exists()}
    if not results:
        return ""
    figures = _table(
        ["Contestant", "First call", "Warm", "Memory", "Violation", "Notes"],
        [[f"`{who}`", *cells(result)] for who, result in results.items()],
    )
    results["ours"] = results.get(workload.ours, {})
    results["peers"] = [results.get(who, {}) for who in (*workload.peers, *workload.slow)]
    verdicts = [target.judge(results) for target in workload.targets]
    targets = _table(["Target", "Reached", "Verdict"], verdicts)
    return f"### {workload.title} (`{name}`)\n\n{figures}\n{targets}\n"


def cells(result: dict) -> list[str]:
    if "warm" not in result:
        outcome = f"over {result['over']} s" if result else "failed"
        return [outcome, outcome, "", "", ""]
    notes = []
    if result["calls"] == 1:
        notes.append("one call")
    if result.get("share", 1) < 1:
        notes.append(f"extrapolated from {result['share']:.0%} of the grid")
    if "test loss" in result:
        notes.append(f"test loss {result['test loss']:.4f}")
    return [
        _seconds(result["first"]),
        _seconds(result["warm"]),
        f"{result['memory'] / 1e6:,.0f} MB" if "memory" in result else "",
        f"{result['violation']:.0e}" if "violation" in result else "",
        "; ".join(notes),
    ]


def publish(machine: str) -> None:
    """Write every kept result between the page's markers."""
    body = f"{START}\n\n{machine}\n\n{''.join(map(section, WORKLOADS))}{END}"
    text = PAGE.read_text(encoding="utf-8")
    PAGE.write_text(re.sub(f"(?s){START}.*{END}", lambda _: body, text), encoding="utf-8")


def _seconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.1 else f"{seconds:.3g} s"


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])
