"""Landfall's plugin for `dbt build`: describes the selected nodes, or runs each one on request.

Requests are lines of JSON on standard input. Events go out as notes in dbt's own log.
"""

from __future__ import annotations

import contextvars
import json
import os
import queue
import re
import sys
import threading
import time
from datetime import datetime, timezone
from typing import Any

import networkx
from dbt.adapters.factory import get_adapter
from dbt.task.build import BuildTask
from dbt_common.events.base_types import EventLevel
from dbt_common.events.event_manager_client import get_event_manager
from dbt_common.events.functions import fire_event
from dbt_common.events.types import Note
from dbt_common.exceptions import DbtRuntimeError

KINDS = ("model", "seed", "snapshot", "test")
PASSING = ("success", "pass", "warn", "no-op")
UNMATCHED_SELECTION = "NoNodesForSelectionCriteria"
CANCEL_INTERVAL_SECONDS = 0.5


def send(event: str, **fields: Any) -> None:
    fire_event(Note(msg="landfall:" + json.dumps({"event": event, **fields})), EventLevel.INFO)


def is_task(node: Any) -> bool:
    return node is not None and node.resource_type in KINDS and not node.is_ephemeral_model


def table_of(node: Any) -> str:
    return f"{node.schema}.{node.identifier}"


def tables_read(manifest: Any, node: Any) -> set[str]:
    """Returns the tables behind a node's `ref` and `source` calls, through ephemeral models."""
    tables: set[str] = set()
    seen: set[str] = set()
    pending = list(node.depends_on_nodes)
    while pending:
        key = pending.pop()
        parent = manifest.nodes.get(key) or manifest.sources.get(key)
        if parent is None or key in seen:
            continue
        seen.add(key)
        if parent.is_ephemeral_model:
            pending += parent.depends_on_nodes
        else:
            tables.add(table_of(parent))
    return tables


def meta_of(node: Any) -> dict[str, Any]:
    meta = {**(node.meta or {}), **(node.config.meta or {})}
    own = meta.get("landfall")
    meta.update(own if isinstance(own, dict) else {})
    return {key: meta[key] for key in ("owner", "sla") if meta.get(key) is not None}


def describe(task: Any, graph: Any) -> dict[str, Any]:
    """`graph` has the selected nodes, and an edge from each test to the nodes that it guards."""
    nodes = task.manifest.nodes
    for key in [key for key in graph if not is_task(nodes.get(key))]:
        graph.add_edges_from([(a, b) for a in graph.pred[key] for b in graph.succ[key]])
        graph.remove_node(key)
    # dbt links a test to everything below it, which is quadratic.
    graph = networkx.transitive_reduction(graph)
    described = []
    for key in networkx.lexicographical_topological_sort(graph):
        node = nodes[key]
        is_test = node.resource_type == "test"
        tested = nodes.get(getattr(node, "attached_node", None))
        inherited = {"owner": meta_of(tested).get("owner")} if tested else {}
        version = getattr(node, "version", None)
        described.append(
            {
                "id": key,
                "name": node.name if version is None else f"{node.name}_v{version}",
                "checksum": node.checksum.checksum,
                "description": node.description,
                "needs": sorted(graph.pred[key]),
                "reads": sorted(tables_read(task.manifest, node)),
                "writes": None if is_test else table_of(node),
                **inherited,
                **meta_of(node),
            }
        )
    has_hooks = any(
        node.resource_type == "operation" and "on-run-end" in node.tags for node in nodes.values()
    )
    return {"threads": task.config.threads, "has_end_hooks": has_hooks, "nodes": described}


def check_selection(task: Any, selected: set[str], path: str) -> None:
    """Fails if dbt would build a node that the run has no instance of, or the reverse."""
    with open(path, encoding="utf-8") as file:
        expected = {node["id"] for node in json.load(file)["nodes"]}
    different = expected ^ {key for key in selected if is_task(task.manifest.nodes.get(key))}
    if different:
        raise DbtRuntimeError(
            f"The selected nodes are not those that were published, as with {min(different)}."
            " Which nodes are enabled must not depend on the date, a parameter or a secret."
        )


def hook_failure(task: Any) -> str | None:
    for result in task.node_results:
        if result.node.resource_type == "operation" and result.status == "error":
            return " ".join(str(result.message).split())
    return None


class RequestQueue:
    """Stands in for dbt's GraphQueue, and yields the nodes that Landfall starts."""

    def __init__(self, task: Any, selected: set[str]) -> None:
        self.task = task
        self.selected = selected
        self.requests: queue.Queue[dict[str, Any] | None] = queue.Queue()
        self.next: dict[str, Any] | None = None
        self.running: set[str] = set()
        self.is_reading = False

    def get_selected_nodes(self) -> set[str]:
        return set(self.selected)

    def empty(self) -> bool:
        """Waits for a request, or for the end of them."""
        if not self.is_reading:
            self.is_reading = True
            failure = hook_failure(self.task)
            if failure:
                fire_event(Note(msg=failure), EventLevel.ERROR)
                os._exit(1)
            in_background(self.read_requests)
            send("ready")
        self.next = self.requests.get()
        return self.next is None

    def get(self) -> Any:
        assert self.next is not None
        node = self.task.manifest.nodes[self.next["run"]]
        # Landfall decides what a failure blocks, and someone may have marked it as a success.
        self.task._skipped_children.pop(node.unique_id, None)
        if self.next["full_refresh"] and getattr(node.config, "full_refresh", False) is None:
            node.config.full_refresh = True
        return node

    def mark_done(self, key: str) -> None:
        try:
            report = self.report(key)
        except Exception as error:
            report = {"failure": f"cannot read dbt's result: {error!r}"}
        self.running.discard(key)
        send("result", id=key, report=report)

    def join(self) -> None:
        """Landfall ends the requests only after the last result."""

    def read_requests(self) -> None:
        for request in map(json.loads, sys.stdin):
            if "cancel" in request:
                in_background(self.cancel, request["cancel"])
            elif request["run"] in self.selected:
                self.running.add(request["run"])
                self.requests.put(request)
            else:
                send("result", id=request["run"], report={"failure": "dbt has no such node"})
        self.requests.put(None)

    def cancel(self, key: str) -> None:
        """Cancels the node's query until it ends, since it may be between two queries."""
        adapter = get_adapter(self.task.config)
        while key in self.running and adapter.is_cancelable():
            for connection in list(adapter.connections.thread_connections.values()):
                if connection.name == key and connection.state == "open":
                    with adapter.connection_named("master"):
                        adapter.connections.cancel(connection)
            time.sleep(CANCEL_INTERVAL_SECONDS)

    def report(self, key: str) -> dict[str, Any]:
        # A model's unit tests run just before it, and it is skipped if one fails.
        keys = {key, *self.task.model_to_unit_test_map.get(key, [])}
        results = [result for result in self.task.node_results if result.node.unique_id in keys]
        own = results[-1]
        now = datetime.now(timezone.utc).replace(tzinfo=None)
        written = self.task.get_result(results, own.execution_time, now)
        artifacts = {
            "compiled.sql": getattr(own.node, "compiled_code", None),
            "run_results.json": json.dumps(written.to_dict(omit_none=False), default=str),
        }
        failed = next((result for result in results if result.status not in PASSING), None)
        failure = None if failed is None else str(failed.message or failed.status)
        # The file that dbt points to is removed, and kept as an artifact.
        failure = failure and re.sub(r"\n *compiled code at .*", "", failure)
        if failed is not None and failed.status == "fail":
            failure = f"the test {failed.node.name} failed: {failure}"
        if failure or own.status == "warn":
            send("message", id=key, text=failure or str(own.message))
        rows = (own.adapter_response or {}).get("rows_affected")
        is_counted = own.node.resource_type != "test" and isinstance(rows, int) and rows >= 0
        return {
            "failure": failure,
            "rows": rows if is_counted else None,
            "outputs": {"status": str(own.status), **({"rows": str(rows)} if is_counted else {})},
            "artifacts": {name: text for name, text in artifacts.items() if text},
        }


def in_background(function: Any, *arguments: Any) -> None:
    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(function, *arguments), daemon=True).start()


def get_graph_queue(task: Any) -> RequestQueue:
    for name in ("selector", "SELECTOR"):
        object.__setattr__(task.args, name, os.environ.get("LANDFALL_DBT_SELECTOR"))
    events: list[Any] = []
    get_event_manager().add_callback(events.append)
    original = ORIGINAL_GET_GRAPH_QUEUE(task)
    get_event_manager().callbacks.remove(events.append)
    if path := os.environ.get("LANDFALL_DBT_DESCRIBE"):
        warnings = {event.info.msg for event in events if event.info.name == UNMATCHED_SELECTION}
        graph = {**describe(task, original.graph), "warnings": sorted(warnings)}
        text = json.dumps(graph, default=str)
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)
        os._exit(0)
    selected = original.get_selected_nodes()
    if path := os.environ.get("LANDFALL_DBT_GRAPH"):
        check_selection(task, selected, path)
    return RequestQueue(task, selected)


def run(task: Any) -> Any:
    result = ORIGINAL_RUN(task)
    if not task.job_queue.is_reading:
        raise DbtRuntimeError(hook_failure(task) or "No node is selected.")
    send("finished", failure=hook_failure(task))
    return result


ORIGINAL_GET_GRAPH_QUEUE, BuildTask.get_graph_queue = BuildTask.get_graph_queue, get_graph_queue
ORIGINAL_RUN, BuildTask.run = BuildTask.run, run
