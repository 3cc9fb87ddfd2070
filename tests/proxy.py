"""A proxy on loopback that makes the HTTP server behind it slow, failing or silent."""

import socket
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit


class FaultyProxy:
    """Set its attributes while it runs."""

    def __init__(self, target):
        self.bytes_per_second = None
        """The rate at which all connections together may send requests."""
        self.answer = None
        """A status and an S3 error code, with which it answers in the server's place."""
        self.hangs = False
        self.refused = 0
        """The number of requests that have been given `answer`."""
        self._target = ("127.0.0.1", urlsplit(target).port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._link = threading.Lock()
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._forward_requests, args=[client], daemon=True).start()

    def _forward_requests(self, client):
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            threading.Thread(target=_forward_answers, args=[server, client], daemon=True).start()
            while data := client.recv(2**16):
                if answer := self.answer:
                    self._refuse(client, *answer)
                    break
                if rate := self.bytes_per_second:
                    with self._link:
                        time.sleep(len(data) / rate)
                if not self.hangs:
                    server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def _refuse(self, client, status, code):
        body = f"<Error><Code>{code}</Code></Error>"
        head = f"HTTP/1.1 {status} Error\r\ncontent-length: {len(body)}\r\nconnection: close"
        client.sendall(f"{head}\r\n\r\n{body}".encode())
        self.refused += 1
        while client.recv(2**16):  # Closing on unread bytes would reset the connection.
            pass


def _forward_answers(server, client):
    with suppress(OSError):
        while data := server.recv(2**16):
            client.sendall(data)
        client.shutdown(socket.SHUT_WR)
