"""A stand-in for Exchange Online: a token endpoint, and SMTP over TLS that takes only XOAUTH2.

It prints its two ports, and then the recipient of each message. It ends with its standard input.
"""

import base64
import http.server
import json
import socketserver
import ssl
import sys
import threading
import urllib.parse

GRANT = {
    "grant_type": "client_credentials",
    "client_id": "landfall",
    "client_secret": "right&secret",
    "scope": "https://mail.example/.default",
}
LOGIN = base64.b64encode(b"user=reports\x01auth=Bearer fresh-token\x01\x01").decode()


class Tokens(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        form = dict(urllib.parse.parse_qsl(body))
        refusal = {"error_description": f"Invalid client secret {form['client_secret']}"}
        self.send_response(200 if form == GRANT else 401)
        self.end_headers()
        reply = {"access_token": "fresh-token"} if form == GRANT else refusal
        self.wfile.write(json.dumps(reply).encode())


class Mail(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            command = line.decode().strip()
            reply = "250 ok"
            if command.startswith("EHLO"):
                reply = "250-mail.example\r\n250 AUTH LOGIN XOAUTH2"
            elif command == f"AUTH XOAUTH2 {LOGIN}":
                reply = "235 2.7.0 Authentication successful"
            elif command.startswith("AUTH"):
                reply = "550 5.7.30 Basic authentication is not supported for Client Submission"
            elif command.startswith("RCPT TO:"):
                print(command.removeprefix("RCPT TO:"), flush=True)
            elif command == "DATA":
                self.wfile.write(b"354 go on\r\n")
                while self.rfile.readline() not in (b".\r\n", b""):
                    pass
            self.wfile.write(f"{reply}\r\n".encode())


tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("certificate.pem", "key.pem")
tokens = http.server.HTTPServer(("127.0.0.1", 0), Tokens)
mail = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Mail)
mail.socket = tls.wrap_socket(mail.socket, server_side=True)
mail.daemon_threads = True
for server in (tokens, mail):
    threading.Thread(target=server.serve_forever, daemon=True).start()
print(tokens.server_address[1], mail.server_address[1], flush=True)
sys.stdin.read()
