"""Landfall's weights, held in memory and renewed by a thread, so that no look-up ever waits."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from landfall_airflow.client import Client

#: As long as Landfall's own dispatcher trusts a forecast.
LIFETIME_SECONDS = 15 * 60

log = logging.getLogger(__name__)


class Row(NamedTuple):
    run_id: str | None
    tick: float
    weight: int


class WeightTable:
    def __init__(
        self, client: Client, refresh_seconds: float, clock: Callable[[], float] = time.time
    ) -> None:
        self._client = client
        self._refresh_seconds = refresh_seconds
        self._clock = clock
        self._read: tuple[float, dict[tuple[str, str], list[Row]]] = (0, {})
        self._thread_pid: int | None = None
        self._is_away = False

    def start(self) -> None:
        """Starts the thread, unless this process has it. A forked one has not."""
        if self._thread_pid != os.getpid():
            self._thread_pid = os.getpid()
            threading.Thread(target=self._follow, name="landfall-weights", daemon=True).start()

    def weight(self, dag_id: str, task_id: str, run_id: str | None) -> int | None:
        """That of the run or, for one that Landfall has not seen yet, of the nearest tick."""
        now, (read_at, tasks) = self._clock(), self._read
        rows = tasks.get((dag_id, task_id))
        if not rows or now - read_at > LIFETIME_SECONDS:
            return None

        def distance(row: Row) -> tuple[bool, bool, float, int]:
            is_own = run_id is not None and row.run_id == run_id
            return (not is_own, row.run_id is not None, abs(row.tick - now), -row.weight)

        return min(rows, key=distance).weight

    def refresh(self) -> None:
        """Keeps the weights that it has if Landfall does not give new ones."""
        tasks: dict[tuple[str, str], list[Row]] = {}
        try:
            for item in self._client.items("priorities", weighted="true"):
                tick = datetime.fromisoformat(item["scheduled_at"][:19] + item["scheduled_at"][-6:])
                # The instances of a mapped task, `load[0]` and so on, share the highest weight.
                key = (item["workflow"], item["task"].partition("[")[0])
                row = Row(item["external_id"], tick.timestamp(), int(item["weight"]))
                tasks.setdefault(key, []).append(row)
        except Exception as error:
            if not self._is_away:
                log.warning("No new weights from Landfall: %s", error)
            self._is_away = True
        else:
            self._read, self._is_away = (self._clock(), tasks), False

    def _follow(self) -> None:
        while True:
            self.refresh()
            time.sleep(self._refresh_seconds)
