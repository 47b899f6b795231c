#!/usr/bin/env python3
"""Backtests the real traces and the synthetic warehouse, and fails if a figure is past its limit.

tests/accuracy.py LANDFALL SHARED

LANDFALL is the built command. SHARED holds traces/ and tools/: see docs/accuracy.md.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

TRACES = {
    "flowbench-somospie": "2024-03-30",
    "flowbench-eht_difmap": "2024-04-27",
    "bitcoin-ci": "2025-09-12",
    "noaa-ufs": "2024-04-22",
}
WITHOUT_RUN_ENDS = {"noaa-ufs"}
COVERAGE = (0.72, 0.93)

# A figure's name, its value, and the least and the most that it may be.
Figure = tuple[str, float, float, float]


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def ratio(scores: Any, measure: str, baseline: str, most: float) -> Figure:
    ours, theirs = (scores[measure][method]["pinball"] for method in ("landfall", baseline))
    return f"{measure} pinball / {baseline}", ours / theirs, 0, most


def coverage(scores: Any, measure: str) -> Figure:
    return f"{measure} coverage", scores[measure]["landfall"]["coverage"], *COVERAGE


def trace(landfall: Path, shared: Path, name: str, scratch: Path) -> list[Figure]:
    history, rows = shared / "traces" / f"{name}.csv", scratch / f"{name}.csv"
    since = f"{TRACES[name]}T00:00:00Z"
    run(landfall, "backtest", "--history", history, "--from", since, "--out", rows)
    scores = json.loads(run(sys.executable, shared / "tools/score.py", history, rows))
    figures: list[Figure] = [
        ("missing", scores["missing"], 0, 0),
        ratio(scores, "duration", "mean10", 0.70),
        ratio(scores, "duration", "recent", 1.0),
        coverage(scores, "duration"),
    ]
    if name not in WITHOUT_RUN_ENDS:
        figures += [
            ratio(scores, "run_end", "mean_path", 0.70),
            ratio(scores, "run_end", "recent", 1.02),
            coverage(scores, "run_end"),
        ]
    return figures


def warehouse(landfall: Path, shared: Path, scratch: Path) -> list[Figure]:
    tool, night, rows = shared / "tools/warehouse.py", scratch / "night", scratch / "night.csv"
    history = night / "history.csv"
    run(sys.executable, tool, "make", night, "--tasks", "1000", "--days", "60")
    midnights = ["--from", "2026-04-11T00:00:00+08:00", "--every", "24h"]
    run(landfall, "backtest", night, "--history", history, *midnights, "--out", rows)
    scores = json.loads(run(sys.executable, shared / "tools/score.py", history, rows))
    misses = json.loads(run(sys.executable, tool, "replay", night, rows))
    return [
        ("missing", scores["missing"], 0, 0),
        ratio(scores, "duration", "mean10", 0.70),
        # Here the models only tie with `recent`. These two limits guard against getting worse.
        ratio(scores, "duration", "recent", 1.05),
        coverage(scores, "duration"),
        ratio(scores, "run_end", "mean_path", 0.3),
        ratio(scores, "run_end", "recent", 1.05),
        coverage(scores, "run_end"),
        ("SLA misses / downstream_count", misses["landfall"] / misses["downstream_count"], 0, 0.1),
    ]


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
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        passed = [report(name, trace(landfall, shared, name, scratch)) for name in TRACES]
        passed.append(report("synthetic warehouse", warehouse(landfall, shared, scratch)))
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
