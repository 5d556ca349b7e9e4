"""An API on loopback that says whether it was sent the key in its first argument."""

import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        # Long enough that calls are in flight whenever the daemon is restarted under load.
        time.sleep(0.02)
        body = json.dumps({"known": self.headers["Authorization"] == f"Bearer {sys.argv[1]}"})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_: object) -> None:
        pass


ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer(("127.0.0.1", 8080), Handler).serve_forever()
