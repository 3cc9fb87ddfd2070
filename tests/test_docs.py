"""The docs' commands and programs run as they are written, and the generated files are current."""

import re

import pytest

from tests.manual import Page, docs_server
from tests.servers import ROOT
from tools.generated import FILES

PAGES = [
    Page(str(path.relative_to(ROOT)), path.read_text())
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
]


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    with docs_server(tmp_path_factory.mktemp("docs")) as server:
        yield server


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[] if page.path == "README.md" else pytest.mark.slow)
        for page in PAGES
        if page.commands
    ],
    ids=str,
)
def test_a_pages_commands_succeed(page, fresh, tmp_path):
    page.run_commands(fresh, tmp_path, ROOT / "examples")


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if page.python], ids=str)
def test_a_pages_python_runs(page, fresh, tmp_path):
    page.run_python(fresh, tmp_path, ROOT / "examples")


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_lead_to_files_and_headings(page):
    text = re.sub(r"```.*?```", "", page.text, flags=re.DOTALL)
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", text):
        path, _, anchor = link.partition("#")
        target = (ROOT / page.path).parent / path if path else ROOT / page.path
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("path", FILES)
def test_generated_files_are_current(path):
    is_current = (ROOT / path).read_text(encoding="utf-8") == FILES[path]()
    assert is_current, f"{path} is stale: run `make generated`."
