"""A webhook receiver on loopback, which verifies each post with the standard's own library."""

import base64
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from standardwebhooks import Webhook

SECRET = "whsec_" + base64.b64encode(b"a secret that is only for tests!").decode()


class Post(NamedTuple):
    path: str
    headers: dict
    body: bytes
    status: int

    def verified(self, secret=SECRET):
        return Webhook(secret).verify(self.body, self.headers)


class Receiver(ThreadingHTTPServer):
    """Answers with the `statuses` in turn, and after them with `status`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.posts, self.statuses, self.status = [], [], 204
        self.url = f"http://127.0.0.1:{self.server_port}/hook?token=private"
        self.settings = {"webhook_url": self.url, "webhook_secret": SECRET}
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def events(self, type, **fields):
        """The data of the accepted events of one type that have these fields, each once."""
        accepted = {p.headers["webhook-id"]: p.verified() for p in self.posts[:] if p.status < 300}
        found = (event["data"] for event in accepted.values() if event["type"] == type)
        return [data for data in found if fields.items() <= data.items()]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, receiver = self.rfile.read(int(self.headers["content-length"])), self.server
        status = receiver.statuses.pop(0) if receiver.statuses else receiver.status
        receiver.posts.append(Post(self.path, dict(self.headers), body, status))
        self.send_response(status)
        self.send_header("location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass
