"""What a caller sees on the wire, where small writes are held back for a moment."""

import socket

import pytest

REQUEST = b"GET /health/live HTTP/1.1\r\nhost: localhost\r\n\r\n"
LAST = b"GET /health/live HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n"


def connect(server):
    return socket.create_connection((server.base_url.host, server.base_url.port), timeout=60)


def test_pipelined_requests_are_all_answered_before_the_connection_closes(server):
    with connect(server) as connection, connection.makefile("rb") as answers:
        connection.sendall(300 * REQUEST + LAST)
        assert answers.read().count(b"HTTP/1.1 200 OK") == 301


def test_a_caller_who_stops_sending_still_gets_its_answer(server):
    with connect(server) as connection, connection.makefile("rb") as answers:
        connection.sendall(b"POST /predict HTTP/1.1\r\nhost: localhost\r\n\r\n")
        connection.shutdown(socket.SHUT_WR)
        assert answers.read().startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"POST /predict HTTP/1.1\r\ncontent-length: 2\r\nexpect: 100-continue\r\n\r\n", b"100"),
        (b"no request at all\r\n\r\n", b"400"),
    ],
)
def test_a_lone_write_is_not_kept_waiting_for_another(server, sent, status):
    with connect(server) as connection, connection.makefile("rb") as answers:
        connection.sendall(sent)
        assert answers.readline().split()[1] == status
