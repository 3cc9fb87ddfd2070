"""The app as a FastAPI user extends it: added middleware runs, and added routes are checked."""

import sys
from contextlib import suppress

import httpx
import pytest
from fastapi import APIRouter

from service.api.app import create_app
from service.api.auth.permissions import requires
from service.api.http.checked_route import CheckedRoute
from tests.servers import PATIENCE, Process, eventually, free_port
from tests.service.lines import train_line

WITH_MIDDLEWARE = """
import sys, uvicorn
from starlette.middleware.gzip import GZipMiddleware
from service.api.app import create_service
from service.settings import Settings

settings = Settings()
app = create_service(settings, settings.home / "metrics")
app.add_middleware(GZipMiddleware, minimum_size=1)

@app.middleware("http")
async def stamp(request, call_next):
    response = await call_next(request)
    response.headers["x-stamp"] = request.app.title
    return response

uvicorn.run(app, port=int(sys.argv[1]))
"""


def test_added_middleware_sees_fast_routes_other_routes_and_errors(start_server):
    server, port = start_server(), free_port()
    train_line(server, 2, "line")
    extended = Process([sys.executable, "-c", WITH_MIDDLEWARE, str(port)], server.settings)
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE, trust_env=False)

    def is_up():
        assert extended.process.poll() is None, extended.log
        with suppress(httpx.TransportError):
            return client.get("/health/live")

    try:
        eventually(is_up)
        answers = [
            client.post("/predict", json={"model": "line", "rows": [{"x": 1}]}),
            client.post("/predict", json={"model": "line", "rows": [{"x": 1}] * 50_000}),
            client.post("/models/line/invocations", json={"inputs": [{"x": 1}]}),
            client.put("/models/line/aliases/staging", json={"version": 1}),
            client.post("/predict", json={"model": "absent", "rows": [{}]}),
            client.get("/models/absent"),
        ]
    finally:
        client.close()
        extended.stop()
    assert [answer.status_code for answer in answers] == [200] * 4 + [404] * 2
    for answer in answers:
        assert answer.headers["x-stamp"] == "fitserve"
        assert answer.headers["content-encoding"] == "gzip"
    assert answers[1].json()["predictions"] == [pytest.approx(2, abs=0.01)] * 50_000


@pytest.mark.parametrize(
    ("options", "path", "permission", "words"),
    [
        ({}, "/extra", ("any", "none"), "route_class=CheckedRoute"),
        ({"route_class": CheckedRoute}, "/extra", None, "must declare"),
        ({"route_class": CheckedRoute}, "/extra", ("any", "model"), "cannot check"),
        ({"route_class": CheckedRoute}, "/models/{ref}/extra", ("any", "none"), "cannot check"),
        ({"route_class": CheckedRoute}, "/extra", ("any", "listing"), "cannot check"),
    ],
)
def test_the_app_does_not_start_with_a_route_that_would_go_unchecked(
    options, path, permission, words
):
    def extra(): ...

    app, router = create_app(), APIRouter(**options)
    router.get(path)(requires(*permission)(extra) if permission else extra)
    app.include_router(router)
    app.state.backend = None
    with pytest.raises(TypeError, match=words):
        app.build_middleware_stack()
