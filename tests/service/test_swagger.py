"""Swagger UI in Chromium, behind a proxy's path prefix and with an API key."""

import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.nginx import nginx
from tests.postgres import fresh_database
from tests.servers import Server
from tests.service.browsers import chromium, visit
from tests.service.keys import ADMIN_KEY

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("swagger")
    with fresh_database() as database:
        place = {"home": folder / "home", "database_url": database}
        server = Server(place | {"api_key": ADMIN_KEY, "root_path": "/ml"})
        try:
            with (
                nginx(folder, f"location /ml/ {{ proxy_pass {server.url}/; }}") as url,
                chromium() as browser,
                visit(browser, SimpleNamespace(url=f"{url}/ml")) as (page, _),
            ):
                yield page, f"{url}/ml"
        finally:
            server.stop()


@pytest.fixture
def page(tab):
    page, url = tab
    page.goto(f"{url}/docs")
    return page


def opened(page, operation):
    block = page.locator(f"#operations-{operation}")
    block.locator(".opblock-summary-control").click()
    return block


def execute(block, status):
    """Press Execute, and give the part of the page that shows the answer."""
    block.get_by_role("button", name="Execute").click()
    answer = block.locator(".live-responses-table .response")
    expect(answer.locator(".response-col_status")).to_have_text(str(status))
    return answer


def authorize(page, typed):
    page.locator(".auth-wrapper").get_by_role("button", name="Authorize").click()
    dialog = page.locator(".modal-ux")
    dialog.get_by_role("textbox").fill(typed)
    dialog.locator("button.authorize").click()
    dialog.get_by_role("button", name="Close").click()


@pytest.mark.parametrize("typed", [ADMIN_KEY, f"Bearer {ADMIN_KEY}"], ids=["key", "Bearer key"])
def test_authorize_closes_the_padlocks_and_opens_the_routes(page, typed):
    expect(page.locator(".info")).to_contain_text("press Authorize")
    block = opened(page, "Models-list_models")
    expect(block.get_by_label("authorization button unlocked")).to_be_visible()
    execute(block, 401)  # An undocumented status would have that word beside it.
    authorize(page, typed)
    expect(block.get_by_label("authorization button locked")).to_be_visible()
    expect(page.get_by_label("authorization button unlocked")).to_have_count(0)
    expect(page.locator("#operations-Operations-check_live .authorization__btn")).to_have_count(0)
    execute(block, 200)


def test_a_newcomer_loads_the_samples_trains_and_predicts_under_the_prefix(page, tab):
    authorize(page, ADMIN_KEY)
    predicting = opened(page, "Predictions-predict")
    expect(execute(predicting, 404)).to_contain_text("POST /train")
    execute(opened(page, "Datasets-load_samples"), 200)
    training = opened(page, "Training-train")
    training.locator(".examples-select-element").first.select_option("online")
    training.get_by_placeholder("wait").fill("300")
    expect(execute(training, 200)).to_contain_text("sample-online:1")
    predicting.locator("textarea").fill(
        predicting.locator("textarea").input_value().replace("sample-churn", "sample-online")
    )
    expect(execute(predicting, 200)).to_contain_text("probabilities")
    expect(predicting.locator(".request-url")).to_contain_text(f"{tab[1]}/predict")


def test_a_file_is_uploaded_under_its_own_name(page):
    authorize(page, ADMIN_KEY)
    block = opened(page, "Datasets-upload_dataset")
    file = {"name": "mine.csv", "mimeType": "text/csv", "buffer": b"x,y\n1,2\n3,4\n"}
    block.locator("input[type=file]").set_input_files(file)
    expect(execute(block, 201)).to_contain_text("mine:1")


def test_the_schemas_explain_metrics_and_name_the_type_of_params_once(page):
    def expanded(name):
        title = page.locator(
            ".models .json-schema-2020-12__title", has_text=re.compile(f"^{name}$")
        )
        title.click()
        return title.locator("xpath=ancestor::article[1]")

    request = expanded("TrainRequest")
    expect(request).to_contain_text("params")
    expect(request).not_to_contain_text("object | object | object")
    metrics = expanded("Metrics")
    metrics.get_by_role("button", name="log_loss").click()
    expect(metrics).to_contain_text("Lower is better.")
