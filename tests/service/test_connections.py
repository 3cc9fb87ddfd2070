"""What a caller sees on the wire: coalesced writes, offers to upgrade, and timeouts."""

import json
import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress
from http.client import parse_headers

import pytest

from tests.servers import eventually, unavailable, unique
from tests.service.lines import line, train_line

JAVA = """
import java.net.URI;
import java.net.http.*;

class Post {
    public static void main(String[] arguments) throws Exception {
        var client = HttpClient.newHttpClient();
        var body = HttpRequest.BodyPublishers.ofString(arguments[1]);
        var request = HttpRequest.newBuilder(URI.create(arguments[0])).POST(body).build();
        for (int turn = 0; turn < 2; turn++)
            System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
    }
}
"""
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


@pytest.mark.parametrize("framing", [b"content-length: 2\r\n", b"transfer-encoding: chunked\r\n"])
def test_an_offer_to_upgrade_is_ignored_and_its_body_is_read(server, framing):
    head = b"POST /predict HTTP/1.1\r\nconnection: Upgrade\r\nupgrade: h2c\r\n" + framing
    body = b"{}" if b"length" in framing else b"2\r\n{}\r\n0\r\n\r\n"
    with connect(server) as connection, connection.makefile("rb") as answers:
        connection.sendall(3 * (head + b"\r\n" + body) + LAST)
        assert answers.read().count(b"`model` is required") == 3


def test_curl_can_upload_with_http2(server, tmp_path):
    (tmp_path / "table.csv").write_text(line(1, rows=60_000))
    address = f"{server.url}/datasets?name={unique()}"
    command = ["curl", "-s", "--noproxy", "*", "--http2", "-F", "file=@table.csv", address]
    assert json.loads(subprocess.check_output(command, cwd=tmp_path))["rows"] == 60_000


@pytest.mark.slow
def test_javas_http_client_can_post(server, tmp_path):
    if not shutil.which("java"):
        unavailable("Java is not installed")
    (tmp_path / "Post.java").write_text(JAVA)
    body = json.dumps({"model": train_line(server, 2)["ref"], "rows": [{"x": 1}]})
    command = ["java", "Post.java", f"{server.url}/predict", body]
    answers = subprocess.check_output(command, cwd=tmp_path).splitlines()
    assert [round(json.loads(answer)["predictions"][0]) for answer in answers] == [2, 2]


def test_connections_that_stall_or_idle_are_closed(start_server):
    server = start_server(stall_seconds=1, keep_alive_seconds=1)
    body = {"model": train_line(server, 2)["name"], "rows": [{"x": 1}]}
    server.post("/predict", json=body)
    name = server.upload({"text": [f"{n} {'word ' * 8000}" for n in range(600)]})["name"]
    part_of_a_body = b" HTTP/1.1\r\ncontent-length: 100\r\n\r\n{"
    expected = {
        b"POST /predict" + part_of_a_body: b"HTTP/1.1 408",
        b"POST /train" + part_of_a_body: b"HTTP/1.1 408",
        b"POST /datasets?name=cut" + part_of_a_body: b"HTTP/1.1 408",
        b"POST /predict HTTP/1.1\r\ncontent-": b"",
        b"": b"",
        REQUEST: b"HTTP/1.1 200",
        posting("/predict", body): b"HTTP/1.1 200",
    }
    with ExitStack() as stack:
        download = stack.enter_context(connect(server))
        download.sendall(b"GET /datasets/%s/download HTTP/1.1\r\n\r\n" % name.encode())
        connections = {sent: stack.enter_context(connect(server)) for sent in expected}
        for sent, connection in connections.items():
            connection.sendall(sent)
        for sent, connection in connections.items():
            with connection.makefile("rb") as answer:
                assert answer.read()[:12] == expected[sent]
        eventually(lambda: '"/datasets/{ref}/download"' in server.log, seconds=60)
        with download.makefile("rb") as answer, suppress(ConnectionResetError):
            assert len(answer.read()) < 600 * 40_000
    eventually(lambda: not list(server.home.glob("scratch/*/upload")))


def test_a_caller_who_waits_for_a_job_is_not_taken_for_stalled(start_server):
    server = start_server(stall_seconds=0.5, workers=0)
    body = {"dataset": server.upload(line(1))["name"], "target": "y"}
    assert server.post("/train?wait=2", json=body).status_code == 202


def posting(path, body):
    """A whole request, to be sent in one piece."""
    content = json.dumps(body).encode()
    head = b"POST %s HTTP/1.1\r\nx-request-id: mine\r\ncontent-length: %d\r\n\r\n"
    return head % (path.encode(), len(content)) + content


def next_answer(answers):
    status, headers = int(answers.readline().split()[1]), dict(parse_headers(answers))
    assert headers.pop("date")
    return status, headers, answers.read(int(headers["content-length"]))


def test_a_request_gets_one_answer_whether_it_comes_whole_or_behind_others(server):
    name = train_line(server, 2)["name"]
    requests = [
        posting("/predict", {"model": name, "rows": [{"x": 1}]}),
        posting("/predict?ignored", {"model": name, "rows": [{"x": 2}]}),
        posting("/predict", {"model": name, "rows": [{"x": 3}] * 900, "explain": True}),
        posting("/predict", {"model": name, "rows": [{"x": "four"}]}),
        posting("/predict", {"model": "absent", "rows": [{"x": 5}]}),
        posting(f"/models/{name}@live/invocations", {"inputs": [[6]]}),
        posting(f"/models/{name}%40live/invocations", {"inputs": [[7]]}),
        posting("/train", {}),
    ]
    with connect(server) as connection, connection.makefile("rb") as answers:
        connection.sendall(REQUEST + b"".join(requests))
        _, *expected = [next_answer(answers) for _ in range(1 + len(requests))]
        assert [status for status, *_ in expected] == [200, 200, 200, 422, 404, 200, 200, 422]
        for at, request in enumerate(requests):
            connection.sendall(request)
            assert next_answer(answers) == expected[at]
            connection.sendall(request + requests[0] + request[:-5])
            assert [next_answer(answers), next_answer(answers)] == [expected[at], expected[0]]
            connection.sendall(request[-5:])
            assert next_answer(answers) == expected[at]


def test_a_request_that_is_refused_after_its_prediction_is_not_predicted_twice(server):
    name = train_line(server, 2)["name"]
    server.predict(name, [{"x": 1}])
    tensor = {"name": "x", "shape": [1], "datatype": "FP64", "data": [2]}
    body = {"inputs": [tensor], "outputs": [{"name": "absent"}]}
    with connect(server) as connection, connection.makefile("rb") as answers:
        connection.sendall(posting(f"/v2/models/{name}/infer", body))
        status, _, answer = next_answer(answers)
    assert (status, b"no output 'absent'" in answer) == (400, True)
    assert server.get(f"/models/{name}/monitor").json()["rows"] == 2


def test_a_request_that_is_tried_twice_counts_once_against_the_rate(start_server):
    server = start_server(workers=0, rate_limit=0.001)
    with connect(server) as connection, connection.makefile("rb") as answers:
        for status in (404, 429):
            connection.sendall(posting("/predict", {"model": "absent", "rows": [{}]}))
            assert next_answer(answers)[0] == status
