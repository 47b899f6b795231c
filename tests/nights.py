#!/usr/bin/env python3
"""Plays synthetic nights through the real forecast, alert rules and router, and prints the figures.

tests/nights.py SHARED FOLDER [--nights N] [--seed S] [--inject] [--write-only]

SHARED holds tools/cluster.py: see docs/incidents.md. FOLDER gets the project and its history.
"""

import argparse
import copy
import os
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

TASKS, LEARNED_NIGHTS = 1000, 40


def calm_night(world: Any, day: int, dice: random.Random) -> Any:
    """Returns the day's night without a broken task or a miss, on a faster cluster if need be."""
    evening = world.nights[day].evening
    for faster in range(1000):
        night = world.throw_dice(evening, evening.slowness - 0.02 * faster, dice)
        if not night.repairs and not misses(world, night):
            return night
    raise SystemExit(f"night {day} always has a miss")


def misses(world: Any, night: Any) -> list[int]:
    ends = world.run(night, world.declared)[0]
    return [index for index, task in enumerate(world.tasks) if 0 < task.deadline < ends[index]]


def inject(world: Any, day: int, dice: random.Random) -> tuple[int, float]:
    """Gives a calm night one cause of a miss. Returns its task, and the second when it began."""
    calm = calm_night(world, day, dice)
    calm_ends = world.run(calm, world.declared)[0]
    kind = ["failure", "slow", "late file"][day % 3]
    while True:
        night, lost = copy.deepcopy(calm), dice.randint(3600, 4 * 3600)
        files = list(world.usual_arrival)
        task = dice.choice(files) if kind == "late file" else dice.randrange(len(world.tasks))
        if kind == "late file":
            night.arrivals[task] += lost
        elif task in files:
            continue
        elif kind == "slow":
            night.attempts[task][-1] += lost
        else:
            night.attempts[task] = [30] * 4 + night.attempts[task][-1:]
            night.repairs[task] = lost
        if misses(world, night):
            world.nights[day] = night
            log = world.run(night, world.declared)[1]
            last_retry = [end for index, number, _, end, _ in log if (index, number) == (task, 4)]
            return task, last_retry[0] if kind == "failure" else calm_ends[task]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--nights", type=int, default=30)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--inject", action="store_true", help="give each night exactly one cause")
    parser.add_argument("--write-only", action="store_true")
    options = parser.parse_args()
    sys.path.insert(0, str(options.shared / "tools"))
    import cluster
    import warehouse

    world = cluster.Cluster(TASKS, LEARNED_NIGHTS + options.nights, options.seed)
    dice, lines = random.Random(options.seed), []
    for day in range(LEARNED_NIGHTS, len(world.nights)):
        cells = [warehouse.stamp(day, 0)]
        if options.inject:
            index, start = inject(world, day, dice)
            task = world.tasks[index]
            cells += [f"{task.workflow}/{task.name}", warehouse.stamp(day, start)]
        lines.append(",".join(cells) + "\n")
    warehouse.write_project(world, options.folder)
    warehouse.write_history(world, options.folder)
    (options.folder / "nights.csv").write_text("".join(lines))
    with (options.folder / "landfall.yaml").open("a") as settings:
        settings.write("owners:\n")
        for number, team in enumerate(warehouse.TEAMS):
            language = ["en", "zh"][number % 2]
            settings.write(f"  {team}: {{email: {team}@example.com, language: {language}}}\n")
        settings.write("alerting:\n  url: http://localhost:8080\n  smtp:\n")
        settings.write("    {host: 127.0.0.1, port: 1025, tls: none, from: lf@example.com}\n")
    if not options.write_only:
        test = ["cargo", "test", "--workspace", "--lib", "generated_nights"]
        environment = os.environ | {"LANDFALL_NIGHTS": str(options.folder.resolve())}
        subprocess.run([*test, "--", "--ignored", "--nocapture"], env=environment, check=True)


if __name__ == "__main__":
    main()
