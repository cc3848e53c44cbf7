"""Refuses whatever it is asked about, with its greeting."""

import json
import ssl
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = {"message": Path("/greeter/greeting").read_text()}
        review["response"] = {"uid": review["request"]["uid"], "allowed": False, "status": status}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())


tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("/greeter/identity.pem")
server = ThreadingHTTPServer(("", 8443), Handler)
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
