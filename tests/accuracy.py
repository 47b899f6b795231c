#!/usr/bin/env python3
"""Backtests the real traces and the synthetic warehouse, and fails if a figure is past its limit.

tests/accuracy.py LANDFALL SHARED

LANDFALL is the built command. SHARED holds traces/ and tools/: see docs/accuracy.md.
"""

import csv
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any

# Each trace's first day, and the most that durations and run ends may lose against `recent`.
TRACES = {
    "flowbench-somospie": ("2024-03-30", 0.95, 0.93),
    "flowbench-eht_difmap": ("2024-04-27", 0.95, 0.89),
    "bitcoin-ci": ("2025-09-12", 0.98, 0.94),
    "noaa-ufs": ("2024-04-22", 0.80, None),
}
WITH_FAILURES = {"bitcoin-ci"}
COVERAGE = (0.72, 0.93)
WAREHOUSE_SEEDS = range(1, 6)

# A figure's name, its value, and the least and the most that it may be.
Figure = tuple[str, float, float, float]


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def ratio(scores: Any, measure: str, baseline: str, most: float, loss: str = "pinball") -> Figure:
    ours, theirs = (scores[measure][method][loss] for method in ("landfall", baseline))
    return f"{measure} {loss} / {baseline}", ours / theirs, 0, most


def coverage(scores: Any, measure: str) -> Figure:
    return f"{measure} coverage", scores[measure]["landfall"]["coverage"], *COVERAGE


def trace(landfall: Path, shared: Path, name: str, scratch: Path) -> list[Figure]:
    history, rows = shared / "traces" / f"{name}.csv", scratch / f"{name}.csv"
    first_day, most_for_durations, most_for_run_ends = TRACES[name]
    since = f"{first_day}T00:00:00Z"
    run(landfall, "backtest", "--history", history, "--from", since, "--out", rows)
    scores = json.loads(run(sys.executable, shared / "tools/score.py", history, rows))
    figures: list[Figure] = [
        ("missing", scores["missing"], 0, 0),
        ratio(scores, "duration", "mean10", 0.70),
        ratio(scores, "duration", "recent", most_for_durations),
        coverage(scores, "duration"),
    ]
    if most_for_run_ends:
        figures += [
            ratio(scores, "run_end", "mean_path", 0.70),
            ratio(scores, "run_end", "recent", most_for_run_ends),
            coverage(scores, "run_end"),
        ]
    if name in WITH_FAILURES:
        figures.append(ratio(scores, "failure", "recent", 0.97, "brier"))
    return figures


def run_ends(rows: Path) -> dict[tuple[str, str], dict[str, str]]:
    """The run ends that were forecast on the day of their tick."""
    with rows.open(newline="") as file:
        ends = (row for row in csv.DictReader(file) if not row["task"])
        same_day = (row for row in ends if row["as_of"][:10] == row["scheduled_at"][:10])
        return {(row["workflow"], row["scheduled_at"]): row for row in same_day}


def night(landfall: Path, shared: Path, seed: int, scratch: Path) -> tuple[list[Figure], Any]:
    """One warehouse's figures, and the misses of its replay."""
    tool, folder = shared / "tools/warehouse.py", scratch / f"night-{seed}"
    history = folder / "history.csv"
    run(sys.executable, tool, "make", folder, "--tasks", "1000", "--seed", str(seed))

    def backtest(hour: str, *more: str) -> Path:
        rows = folder / f"{hour}.csv"
        nightly = ["--from", f"2026-04-11T{hour}:00:00+08:00", "--every", "24h", *more]
        run(landfall, "backtest", folder, "--history", history, *nightly, "--out", rows)
        return rows

    def score(rows: Path) -> Any:
        return json.loads(run(sys.executable, shared / "tools/score.py", history, rows))

    def run_end_loss(ends: list[dict[str, str]]) -> float:
        with (folder / "ends.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(ends[0]))
            writer.writeheader()
            writer.writerows(ends)
        return float(score(folder / "ends.csv")["run_end"]["landfall"]["pinball"])

    midnight = backtest("00")
    scores, early, late = (
        score(midnight),
        run_ends(midnight),
        run_ends(backtest("03", "--samples", "200")),
    )
    progress = run_end_loss(list(late.values())) / run_end_loss([early[key] for key in late])
    figures: list[Figure] = [
        ("missing", scores["missing"], 0, 0),
        ratio(scores, "duration", "mean10", 0.70),
        ratio(scores, "duration", "recent", 0.80),
        coverage(scores, "duration"),
        ratio(scores, "run_end", "mean_path", 0.3),
        ratio(scores, "run_end", "recent", 0.70),
        coverage(scores, "run_end"),
        ("run_end at 03:00 / at midnight", progress, 0, 0.99),
        ratio(scores, "sla_miss", "recent", 0.68, "brier"),
        ("sla_miss recall", scores["sla_miss"]["landfall"]["recall"], 0.55, 1),
        ("sla_miss precision", scores["sla_miss"]["landfall"]["precision"], 0.70, 1),
    ]
    return figures, json.loads(run(sys.executable, tool, "replay", folder, midnight))


def warehouse(nights: list[tuple[list[Figure], Any]]) -> list[Figure]:
    """Single seeds vary widely, so figures are averaged and misses summed."""
    figures: list[Figure] = []
    for same in zip(*(figures for figures, _ in nights), strict=True):
        label, _, least, most = same[0]
        figures.append((label, fmean(figure[1] for figure in same), least, most))
    ours = sum(misses["landfall"] for _, misses in nights)
    for policy, most in ("downstream_count", 0.15), ("inherited_importance", 1.0):
        theirs = sum(misses[policy] for _, misses in nights)
        figures.append((f"misses / {policy}", ours / theirs, 0, most))
    return figures


def report(name: str, figures: list[Figure]) -> bool:
    print(name)
    for label, value, least, most in figures:
        verdict = "" if least <= value <= most else "  FAILED"
        print(f"  {label:32}{value:6.3f}   allowed {least} to {most}{verdict}", flush=True)
    return all(least <= value <= most for _, value, least, most in figures)


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    landfall, shared = (Path(argument).resolve() for argument in sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        scratch = Path(folder)
        traces = pool.map(lambda name: trace(landfall, shared, name, scratch), TRACES)
        nights = pool.map(lambda seed: night(landfall, shared, seed, scratch), WAREHOUSE_SEEDS)
        passed = [report(name, figures) for name, figures in zip(TRACES, traces, strict=True)]
        passed.append(report("synthetic warehouse", warehouse(list(nights))))
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
