"""The table of weights, against a stand-in for Landfall. Nothing here needs Airflow."""

from __future__ import annotations

import json
import threading
import time
import unittest
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

from landfall_airflow.client import Client, LandfallAway, LandfallRefusal
from landfall_airflow.table import LIFETIME_SECONDS, WeightTable

TONIGHT, TOMORROW = "2026-03-02T02:00:00+08:00", "2026-03-03T02:00:00+08:00"
ROWS = [
    ("report", "2026-03-02T01:59:00.250+08:00", "manual__1", 900),
    ("report", TONIGHT, None, 800),
    ("report", TOMORROW, None, 700),
    ("load[0]", TONIGHT, None, 500),
    ("load[1]", TONIGHT, None, 600),
]


class TableTest(unittest.TestCase):
    def setUp(self) -> None:
        self.status, self.now = 200, datetime.fromisoformat(TONIGHT).timestamp()
        self.asked, self.may_answer = threading.Event(), threading.Event()
        self.may_answer.set()
        test = self

        class Landfall(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                test.asked.set()
                test.may_answer.wait()
                at = int(parse_qs(urlsplit(self.path).query).get("cursor", ["0"])[0])
                keys = ("task", "scheduled_at", "external_id", "weight")
                item = {"workflow": "orders", **dict(zip(keys, ROWS[at]))}
                page = {"items": [item], "next": str(at + 1) if at + 1 < len(ROWS) else None}
                is_known = self.headers["Authorization"] == "Bearer sesame"
                self.send_response(test.status if is_known else 401)
                self.end_headers()
                self.wfile.write(json.dumps(page).encode())

            def log_message(self, format: str, *arguments: object) -> None:
                pass

        server = HTTPServer(("127.0.0.1", 0), Landfall)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        self.url = f"http://127.0.0.1:{server.server_port}"
        self.table = WeightTable(Client(self.url, "sesame\n"), 3600, lambda: self.now)

    def test_a_run_gets_its_own_weight_or_that_of_the_nearest_tick(self) -> None:
        self.table.refresh()
        self.assertEqual(self.table.weight("orders", "report", "manual__1"), 900)
        self.assertEqual(self.table.weight("orders", "report", "scheduled__new"), 800)
        self.assertEqual(self.table.weight("orders", "load", "scheduled__new"), 600)
        self.assertIsNone(self.table.weight("orders", "chores", "scheduled__new"))

    def test_weights_outlast_a_short_outage_and_not_a_long_one(self) -> None:
        self.table.refresh()
        self.status = 503
        with self.assertLogs("landfall_airflow") as logs:
            self.table.refresh()
            self.table.refresh()
        self.assertEqual(len(logs.records), 1)
        self.assertEqual(self.table.weight("orders", "report", None), 800)
        self.now += LIFETIME_SECONDS + 1
        self.assertIsNone(self.table.weight("orders", "report", None))

    def test_a_look_up_does_not_wait_for_a_landfall_that_hangs(self) -> None:
        self.may_answer.clear()
        self.addCleanup(self.may_answer.set)
        self.table.start()
        self.assertTrue(self.asked.wait(60))
        self.assertIsNone(self.table.weight("orders", "report", None))
        self.may_answer.set()
        deadline = time.monotonic() + 60
        while self.table.weight("orders", "report", None) is None:
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)

    def test_a_refusal_is_told_from_an_outage_and_quotes_no_token(self) -> None:
        with self.assertRaisesRegex(LandfallRefusal, "401"):
            Client(self.url, "wrong").get("status")
        with self.assertRaises(LandfallRefusal) as refusal:
            Client(self.url, "ses\name").get("status")
        self.assertNotIn("ses", str(refusal.exception))
        self.status = 503
        with self.assertRaises(LandfallAway):
            Client(self.url, "sesame").get("status")
