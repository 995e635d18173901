"""A webhook's receiver on loopback."""

import json
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    status: int
    path: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)


@contextmanager
def serving(handler, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.handle_error = handler.log_message = lambda *_: None
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Receiver(ExitStack):
    """It answers with each of `answers` in turn. Then it takes all but the vehicles that are `refused`."""

    def __init__(self, tls=None):
        super().__init__()
        self.answers, self.refused, self.tries, self.retry_after, self.open = [], {}, [], "", threading.Event()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                raw = self.rfile.read(int(self.headers["Content-Length"]))
                receiver.open.wait(60)
                usual = receiver.refused.get(json.loads(raw)["alarm"]["vehicle"], 204)
                status = receiver.answers.pop(0) if receiver.answers else usual
                receiver.tries.append(Request(status, self.path, dict(self.headers), raw))
                self.send_response(status)
                self.send_header("Location", "/elsewhere")
                self.send_header("Retry-After", receiver.retry_after)
                self.end_headers()

        port = self.enter_context(serving(Handler, tls)).server_port
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{port}/hook?site=1"
        self.open.set()
        self.callback(self.open.set)

    @property
    def taken(self):
        return [each.body["alarm"]["vehicle"] for each in self.tries if each.status == 204]
