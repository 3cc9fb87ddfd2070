"""The service behind a real nginx."""

import re
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from tests.nginx import nginx
from tests.servers import PATIENCE, fitserve
from tests.service.browsers import chromium, visit
from tests.service.keys import ADMIN_KEY, bearer
from tests.service.lines import line, train_line


def test_a_keyless_service_refuses_what_a_plain_proxy_forwards(server, tmp_path):
    name = server.upload(line(1))["name"]
    with nginx(tmp_path, f"location / {{ proxy_pass {server.url}; }}") as url:
        refusal = httpx.delete(f"{url}/datasets/{name}?all=true", trust_env=False)
        assert httpx.get(f"{url}/health/live", trust_env=False).status_code == 200
    assert refusal.status_code == 403
    assert "FITSERVE_API_KEY" in refusal.json()["detail"]
    assert server.get(f"/datasets/{name}").status_code == 200
    assert "set FITSERVE_API_KEY before you put a proxy in front" in server.log.splitlines()[0]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"root_path": "/ml"}, "set FITSERVE_API_KEY first"),
        ({"root_path": "/models", "api_key": ADMIN_KEY}, "cannot be /models"),
    ],
)
def test_a_prefix_that_cannot_work_is_refused_at_start_up(installation, settings, words):
    refused = fitserve("serve", "--port", 0, "--workers", 0, **installation | settings)
    assert refused.returncode == 1
    assert words in " ".join(refused.stderr.split())
    assert "Traceback" not in refused.stderr


@pytest.mark.parametrize("upstream_path", ["/", ""], ids=["prefix removed", "prefix kept"])
def test_links_and_locations_carry_the_path_prefix(start_server, tmp_path, upstream_path):
    server = start_server(api_key=ADMIN_KEY, root_path="/team/ml/")
    train_line(server, 2, "line")
    location = f"location /team/ml/ {{ proxy_pass {server.url}{upstream_path}; }}"
    options = {"headers": bearer(ADMIN_KEY), "timeout": PATIENCE, "trust_env": False}
    with nginx(tmp_path, location) as url, httpx.Client(base_url=url, **options) as client:
        made = client.post("/team/ml/datasets?name=more", content=line(1))
        job = client.post("/team/ml/evaluate", json={"model": "line", "dataset": "more"})
        links = {made.headers["location"], job.headers["location"]}
        for page in ("", "docs", "overview", "models/line/report", "datasets/line/page"):
            text = client.get(f"/team/ml/{page}").raise_for_status().text
            links |= set(re.findall(r"""(?:href=|src=|url: )["'](/[^"']*)""", text))
        assert len(links) > 10
        assert [link for link in links if client.get(link).status_code != 200] == []
        assert client.get("/team/ml/openapi.json").json()["servers"] == [{"url": "/team/ml"}]
        asked = client.post("/team/ml/models/line/invocations", json={"inputs": [{"x": 1}]})
        assert asked.json()["predictions"] == [pytest.approx(2, abs=0.01)]
        assert list(client.get("/team/ml/v2/nothing").json()) == ["error"]


@pytest.mark.slow
def test_the_pages_work_in_a_browser_under_a_prefix(start_server, tmp_path):
    server = start_server(api_key=ADMIN_KEY, root_path="/ml")
    train_line(server, 2, "line")
    with (
        nginx(tmp_path, f"location /ml/ {{ proxy_pass {server.url}/; }}") as url,
        chromium() as browser,
        visit(browser, SimpleNamespace(url=f"{url}/ml")) as (page, _),
    ):
        page.goto(f"{url}/ml/models/line/report")
        page.get_by_label("API key").fill(ADMIN_KEY)
        page.get_by_role("button", name="Continue").click()
        page.get_by_role("button", name="Predict").click()
        expect(page.locator(".answer")).to_contain_text("line:1")
        expect(page.locator(".curl")).to_contain_text(f"{url}/ml/predict")
