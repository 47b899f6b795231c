#!/usr/bin/env python3
"""Makes a synthetic project of branches and fan-outs, and twelve weeks of its history.

tests/fan_outs.py FOLDER SEED

Each workflow lists some items, copies them in a shared pool, takes one of two branches, and at a
month's end also closes the books. The nights are simulated here, with none of Landfall's code.
"""

import csv
import heapq
import math
import random
import sys
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

FIRST_DAY = datetime(2026, 1, 5, tzinfo=UTC)
DAYS = 84
WORKFLOWS = 16
POOL_SLOTS = 12
RETRY_SECONDS = 60
FAILURE_CHANCE = 0.01
# How the number of items varies: not at all, by chance, by weekday, or by growth.
COUNT_LAWS = ("fixed", "random", "weekly", "growing")

DEFINITION = """\
name: {name}
schedule: "{minute} {hour} * * *"
tasks:
  list: {{shell: "true"}}
  each:
    for_each: "{{{{ outputs.list.all }}}}"
    max_active_items: {limit}
    needs: list
    pool: db
    retries: 3
    shell: "true"
  full: {{if: outputs.list.changed > 100, needs: [list, each], shell: "true"}}
  quick: {{if: outputs.list.changed <= 100, needs: [list, each], shell: "true"}}
  publish: {{needs: [full, quick], shell: "true"}}
  close: {{if: ds == (ds | month_end), needs: publish, shell: "true"}}
"""

# A task, its attempt, its start and end in seconds after midnight, and its status.
Attempt = tuple[str, int, float, float, str]


@dataclass
class Workflow:
    name: str
    tick: int
    law: str
    usual_count: float
    limit: int
    full_chance: float
    seconds: dict[str, float]
    # Of the items that come back every night.
    sizes: list[float]


@dataclass
class Run:
    workflow: Workflow
    # Each item that waits: when it is ready, its place in the list, its name, attempt and seconds.
    waiting: list[tuple[float, int, str, int, float]]
    attempts: list[Attempt]
    running: int = 0
    ends: list[float] = field(default_factory=list)


def make_workflow(number: int, draw: random.Random) -> Workflow:
    ranges = {"list": (30, 120), "each": (60, 400), "full": (900, 2400), "quick": (60, 300)}
    ranges |= {"publish": (60, 300), "close": (1200, 2400)}
    return Workflow(
        name=f"flow_{number:02}",
        tick=3600 + 600 * draw.randrange(18),
        law=COUNT_LAWS[number % len(COUNT_LAWS)],
        usual_count=draw.uniform(6, 30),
        limit=draw.choice([2, 4, 8]),
        full_chance=draw.choice([0.1, 0.3, 0.5]),
        seconds={task: draw.uniform(*bounds) for task, bounds in ranges.items()},
        sizes=[draw.lognormvariate(0, 0.7) for _ in range(200)],
    )


def items(workflow: Workflow, day: int, draw: random.Random) -> list[tuple[str, float]]:
    """Each item's name and size. Tables come back every night, and files do not."""
    factor = {
        "fixed": 1.0,
        "random": draw.lognormvariate(0, 0.5),
        "weekly": (2.5, 1, 1, 1, 1, 0.3, 0.3)[day % 7] * draw.lognormvariate(0, 0.15),
        "growing": math.exp(0.01 * day) * draw.lognormvariate(0, 0.05),
    }[workflow.law]
    places = range(max(1, round(workflow.usual_count * factor)))
    if workflow.law in ("fixed", "growing"):
        return [(f"table_{place:03}", workflow.sizes[place]) for place in places]
    return [(f"file_{day}_{place:03}", draw.lognormvariate(0, 0.5)) for place in places]


def copy_items(runs: list[Run], draw: random.Random) -> None:
    """Gives each free slot to the item that has been ready longest."""
    events = [(run.waiting[0][0], -1) for run in runs]
    heapq.heapify(events)
    while events:
        now, freed = heapq.heappop(events)
        if freed >= 0:
            runs[freed].running -= 1
        while sum(run.running for run in runs) < POOL_SLOTS:
            ready = [
                (run.waiting[0][0], number)
                for number, run in enumerate(runs)
                if run.waiting and run.waiting[0][0] <= now and run.running < run.workflow.limit
            ]
            if not ready:
                break
            number = min(ready)[1]
            run = runs[number]
            _, place, name, attempt, seconds = heapq.heappop(run.waiting)
            fails = attempt < 4 and draw.random() < FAILURE_CHANCE
            end = now + seconds * (draw.random() if fails else 1)
            run.attempts.append(
                (f"each[{name}]", attempt, now, end, "failed" if fails else "success")
            )
            run.running += 1
            run.ends.append(end)
            heapq.heappush(events, (end, number))
            if fails:
                heapq.heappush(
                    run.waiting, (end + RETRY_SECONDS, place, name, attempt + 1, seconds)
                )
                heapq.heappush(events, (end + RETRY_SECONDS, -1))


def night(workflows: list[Workflow], day: int, draw: random.Random) -> list[Run]:
    slowness = draw.lognormvariate(0, 0.08)

    def seconds(workflow: Workflow, task: str) -> float:
        return workflow.seconds[task] * slowness * draw.lognormvariate(0, 0.15)

    runs = []
    for workflow in workflows:
        listed = workflow.tick + seconds(workflow, "list")
        waiting = [
            (listed, place, name, 1, size * seconds(workflow, "each"))
            for place, (name, size) in enumerate(items(workflow, day, draw))
        ]
        runs.append(Run(workflow, waiting, [("list", 1, workflow.tick, listed, "success")]))
    copy_items(runs, draw)
    for run in runs:
        now = max(run.ends)
        run.attempts.append(("each", 1, now, now, "success"))
        is_full = draw.random() < run.workflow.full_chance
        is_month_end = (FIRST_DAY + timedelta(day)).day == 1
        steps = [
            ("full", is_full),
            ("quick", not is_full),
            ("publish", True),
            ("close", is_month_end),
        ]
        # An arm that is not taken is skipped when the other starts.
        for task, is_taken in sorted(steps[:2], key=lambda step: step[1]) + steps[2:]:
            end = now + (seconds(run.workflow, task) if is_taken else 0)
            run.attempts.append((task, 1, now, end, "success" if is_taken else "skipped"))
            now = end
    return runs


def make(folder: Path, seed: int) -> None:
    draw = random.Random(seed)
    workflows = [make_workflow(number, draw) for number in range(WORKFLOWS)]
    (folder / "workflows").mkdir(parents=True)
    (folder / "landfall.yaml").write_text(f"prioritize: declared\npools: {{db: {POOL_SLOTS}}}\n")
    for workflow in workflows:
        hour, minute = divmod(workflow.tick // 60, 60)
        text = DEFINITION.format(name=workflow.name, hour=hour, minute=minute, limit=workflow.limit)
        (folder / f"workflows/{workflow.name}.yaml").write_text(text)
    with (folder / "history.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(
            ["workflow", "task", "attempt", "status", "scheduled_at", "started_at", "ended_at"]
        )
        for day in range(DAYS):
            midnight = FIRST_DAY + timedelta(day)
            for run in night(workflows, day, draw):
                for task, attempt, start, end, status in run.attempts:
                    moments = (
                        midnight + timedelta(0, at) for at in (run.workflow.tick, start, end)
                    )
                    times = (at.isoformat(timespec="milliseconds") for at in moments)
                    writer.writerow([run.workflow.name, task, attempt, status, *times])


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    make(Path(sys.argv[1]), int(sys.argv[2]))
