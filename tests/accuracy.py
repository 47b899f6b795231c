#!/usr/bin/env python3
"""Backtests real traces and synthetic warehouses, and fails if a figure is past its limit.

tests/accuracy.py LANDFALL SHARED [--full]

LANDFALL is the built command. SHARED holds traces/, lineage/ and tools/: see docs/accuracy.md.
With --full, what-ifs are asked on every night, and not only on two.
"""

import csv
import json
import random
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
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
CLUSTER_SEEDS = range(1, 4)
FAN_OUT_SEEDS = range(1, 4)
CLUSTER_NIGHTS = [f"{date(2026, 4, 27) + timedelta(day)}T00:00:00+08:00" for day in range(14)]
# The pools that a what-if resizes, and by what factor.
RESIZES = {
    "cluster x 2": (["hive", "spark"], 2.0),
    "cluster x 2/3": (["hive", "spark"], 2 / 3),
    "sync x 2": (["sync"], 2.0),
}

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


def cluster(landfall: Path, shared: Path, seed: int, scratch: Path) -> tuple[list[Figure], Any]:
    """One shared cluster's figures at midnight, and the misses of its replay."""
    tool, folder = shared / "tools/cluster.py", scratch / f"cluster-{seed}"
    history, rows = folder / "history.csv", folder / "midnight.csv"
    run(sys.executable, tool, "make", folder, "--seed", str(seed))
    nightly = ["--from", CLUSTER_NIGHTS[0], "--every", "24h"]
    run(landfall, "backtest", folder, "--history", history, *nightly, "--out", rows)
    scores = json.loads(run(sys.executable, shared / "tools/score.py", history, rows))
    figures: list[Figure] = [
        ("missing", scores["missing"], 0, 0),
        ratio(scores, "run_end", "recent", 0.63),
        ratio(scores, "sla_miss", "recent", 0.60, "brier"),
        ("run_end coverage", scores["run_end"]["landfall"]["coverage"], *COVERAGE),
    ]
    return figures, json.loads(run(sys.executable, tool, "replay", folder, rows))


def advice(landfall: Path, shared: Path, folder: Path, nights: list[str]) -> list[Figure]:
    """For each resize, the what-if's factor on weighted misses over the true factor."""
    sizes = dict(re.findall(r"(\w+): (\d+)", (folder / "landfall.yaml").read_text()))
    source = [str(folder), "--history", str(folder / "history.csv"), "--samples", "100"]
    figures: list[Figure] = []
    for name, (pools, factor) in RESIZES.items():
        resized = [f"{pool}={round(int(sizes[pool]) * factor)}" for pool in pools]
        flags = [*source, "--format", "json", *(f"--pool={pool}" for pool in resized)]
        said = [json.loads(run(landfall, "what-if", *flags, "--at", at)) for at in nights]
        before, after = (sum(one[f"misses_{side}"] for one in said) for side in ("before", "after"))
        true = json.loads(
            run(sys.executable, shared / "tools/cluster.py", "resize", folder, *resized)
        )
        error = after / before / (true["after"] / true["before"])
        figures.append((f"{folder.name}, {name}", error, 0.667, 1.5))
    return figures


def warnings(landfall: Path, shared: Path, folder: Path) -> list[Figure]:
    """What owners are told an hour before each deadline."""
    history, rows = folder / "history.csv", folder / "hourly.csv"
    hourly = ["--from", CLUSTER_NIGHTS[0], "--every", "1h", "--samples", "100"]
    run(landfall, "backtest", folder, "--history", history, *hourly, "--out", rows)
    scores = json.loads(run(sys.executable, shared / "tools/warned.py", history, rows))
    return [
        ("recall", scores["hour_ahead"]["recall"], 0.88, 1),
        ("precision", scores["hour_ahead"]["precision"], 0.89, 1),
        ("calibration error", scores["calibration_error"], 0, 0.07),
    ]


def fan_outs(landfall: Path, shared: Path, seed: int, scratch: Path) -> list[Figure]:
    """Run ends as forecast at midnight, before any list or branch is known."""
    folder = scratch / f"fan-outs-{seed}"
    history, rows, ran = folder / "history.csv", folder / "midnight.csv", folder / "ran.csv"
    run(sys.executable, Path(__file__).with_name("fan_outs.py"), folder, str(seed))
    nightly = ["--from", "2026-02-16T00:00:00Z", "--every", "24h", "--samples", "200"]
    run(landfall, "backtest", folder, "--history", history, *nightly, "--out", rows)
    # The scorer leaves out each run that has a skipped task.
    lines = history.read_text().splitlines(keepends=True)
    ran.write_text("".join(line for line in lines if ",skipped," not in line))
    scores = json.loads(run(sys.executable, shared / "tools/score.py", ran, rows))
    return [
        ratio(scores, "run_end", "recent", 0.95),
        ("run_end coverage", scores["run_end"]["landfall"]["coverage"], 0.75, 0.88),
    ]


def lineage(landfall: Path, shared: Path, scratch: Path) -> list[Figure]:
    """The shares of the SQL cases that are exactly right, and wrong without saying so."""
    lines = (shared / "lineage/cases.jsonl").read_text().splitlines()
    script, right, wrong = scratch / "case.sql", 0, 0
    for case in map(json.loads, lines):
        script.write_text(case["sql"])
        flags = ["--dialect", case["dialect"], "--format", "json"]
        found = json.loads(run(landfall, "tables", "--sql", script, *flags))
        is_same = all(found[key] == case[key] for key in ("reads", "writes"))
        right += is_same and not found["unknown"]
        wrong += not is_same and not found["unknown"]
    return [("right", right / len(lines), 0.95, 1), ("wrong", wrong / len(lines), 0, 0)]


def volumes(landfall: Path, folder: Path, seed: int) -> list[Figure]:
    """Cuts a warehouse's volumes to a tenth on three nights after its first week."""
    with (folder / "history.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["status"] == "success"]
    nights = sorted({row["scheduled_at"][:10] for row in rows})[7:]
    chosen = random.Random(seed).sample(nights, 3)
    cut, usual = set[str](), set[str]()
    with (folder / "volumes.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["workflow", "task", "scheduled_at", "duration_s", "rows_written"])
        for row in rows:
            night, count = row["scheduled_at"][:10], int(row["feature.input_rows"])
            count //= 10 if night in chosen else 1
            writer.writerow([row["workflow"], row["task"], row["scheduled_at"], 1, count])
            if night in nights:
                (cut if night in chosen else usual).add(f"{row['workflow']}/{row['task']} {night}")
    replay = landfall.parent / "examples/volume_anomalies"
    alerts = set(run(replay, folder / "volumes.csv", "Asia/Shanghai").splitlines())
    return [
        ("caught", len(alerts & cut) / len(cut), 0.95, 1),
        ("false alerts in 1,000", 1000 * len(alerts - cut) / len(usual), 0, 1),
    ]


def averaged(seeds: list[list[Figure]]) -> list[Figure]:
    figures: list[Figure] = []
    for same in zip(*seeds, strict=True):
        label, _, least, most = same[0]
        figures.append((label, fmean(figure[1] for figure in same), least, most))
    return figures


def summed(nights: list[tuple[list[Figure], Any]], limits: dict[str, float]) -> list[Figure]:
    """Single seeds vary widely, so figures are averaged and misses summed."""
    figures = averaged([figures for figures, _ in nights])
    ours = sum(misses["landfall"] for _, misses in nights)
    for policy, most in limits.items():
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
    is_full = sys.argv[3:] == ["--full"]
    if len(sys.argv) != 3 + is_full:
        sys.exit(__doc__)
    landfall, shared = (Path(argument).resolve() for argument in sys.argv[1:3])
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        scratch = Path(folder)
        traces = pool.map(lambda name: trace(landfall, shared, name, scratch), TRACES)
        nights = pool.map(lambda seed: night(landfall, shared, seed, scratch), WAREHOUSE_SEEDS)
        passed = [report(name, figures) for name, figures in zip(TRACES, traces, strict=True)]
        limits = {"downstream_count": 0.15, "inherited_importance": 1.0}
        passed.append(report("synthetic warehouse", summed(list(nights), limits)))
        cuts = pool.map(
            lambda seed: volumes(landfall, scratch / f"night-{seed}", seed), WAREHOUSE_SEEDS
        )
        passed.append(report("volumes cut to a tenth", averaged(list(cuts))))
        passed.append(report("lineage", lineage(landfall, shared, scratch)))
        lists = pool.map(lambda seed: fan_outs(landfall, shared, seed, scratch), FAN_OUT_SEEDS)
        passed.append(report("branches and fan-outs", averaged(list(lists))))
        nights = pool.map(lambda seed: cluster(landfall, shared, seed, scratch), CLUSTER_SEEDS)
        limits = {"inherited_importance": 0.8}
        passed.append(report("synthetic cluster", summed(list(nights), limits)))
        folders = [scratch / f"cluster-{seed}" for seed in CLUSTER_SEEDS]
        hourly = pool.submit(warnings, landfall, shared, folders[0])
        # Each what-if learns the whole history, so the quick check asks on a Monday and a Saturday.
        asked = CLUSTER_NIGHTS if is_full else CLUSTER_NIGHTS[7::5]
        resizes = pool.map(lambda folder: advice(landfall, shared, folder, asked), folders)
        passed.append(report("what-ifs / the truth", [own for part in resizes for own in part]))
        passed.append(report("an hour ahead", hourly.result()))
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
