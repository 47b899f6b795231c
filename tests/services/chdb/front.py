"""As much of ClickHouse's HTTP interface as Landfall uses, in front of the chdb engine.

Usage: front.py PORT FOLDER, with `user:password` in LOGIN. It cannot name or kill a query.
"""

import base64
import os
import sys
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import chdb

PORT, FOLDER = sys.argv[1:]
AUTHORIZATION = "Basic " + base64.b64encode(os.environ["LOGIN"].encode()).decode()
SESSIONS = {}
LOCKS = defaultdict(threading.Lock)


def run(options, body):
    name = options.get("session_id")
    if name not in SESSIONS:
        session = chdb.connect(FOLDER)
        session.query(f"USE `{options.get('database', 'default')}`")
        SESSIONS[name] = session
    session = SESSIONS[name]
    if options.get("session_timeout") == "1":
        SESSIONS.pop(name).close()
        return b""
    if "query" not in options:
        return session.query(body.decode(), options.get("default_format", "TSV")).bytes()
    with session.send_insert(*options["query"].rsplit(" FORMAT ", 1)) as insert:
        insert.append(body)
        insert.finish()
    return b""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Authorization"] != AUTHORIZATION:
            return self.reply(403, b"Code: 516. DB::Exception: Authentication failed")
        options = dict(parse_qsl(urlsplit(self.path).query))
        try:
            with LOCKS[options.get("session_id")]:
                self.reply(200, run(options, body))
        except RuntimeError as error:
            self.reply(500, str(error).encode())

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


ThreadingHTTPServer(("127.0.0.1", int(PORT)), Handler).serve_forever()
