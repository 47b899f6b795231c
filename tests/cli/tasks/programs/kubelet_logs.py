"""A stand-in for a kubelet's log server. Prints its port, and serves `FOLDER/POD.log`.

Each line of such a file starts with its time. A followed log ends at once, as a broken stream does.
"""

import ssl
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

folder, certificate = map(Path, sys.argv[1:])


class Logs(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(self.path)
        _, _, _, pod, _ = address.path.split("/")
        since = parse_qs(address.query).get("sinceTime", [""])[0][:19]
        log = folder / f"{pod}.log"
        lines = log.read_text().splitlines(keepends=True) if log.exists() else []
        body = "".join(line for line in lines if line[:19] >= since).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(certificate, certificate.with_name("key.pem"))
server = ThreadingHTTPServer(("127.0.0.1", 0), Logs)
server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
