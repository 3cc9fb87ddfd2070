"""The docs' commands and programs run as they are written, and the generated files are current."""

import re
from contextlib import closing

import pytest
from PIL import Image

from tests import manual
from tests.servers import ROOT, Server
from tools.generated import FILES

PAGES = ["README.md", *sorted(str(p.relative_to(ROOT)) for p in ROOT.glob("docs/**/*.md"))]
GUIDES = [page for page in PAGES if re.search("README|recipes/|command-line", page)]


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    """The docs use fixed names, so they get a server of their own."""
    started = Server({"home": tmp_path_factory.mktemp("docs") / "home"})
    with closing(started):
        yield started
        started.stop()


def bring_pets(folder):
    """The images that a reader is to bring."""
    for pet, shade in {"cat": 20, "dog": 200}.items():
        (folder / "pets" / pet).mkdir(parents=True)
        for number in range(20):
            Image.new("L", (8, 8), shade + number).save(folder / "pets" / pet / f"{number}.png")
    Image.new("L", (8, 8), 30).save(folder / "new.jpg")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[] if page == "README.md" else pytest.mark.slow)
        for page in GUIDES
        if manual.commands(page)
    ],
)
def test_a_pages_commands_succeed(page, fresh, tmp_path):
    bring_pets(tmp_path)
    before = fresh.get("/jobs?limit=1").json()["items"]
    answers = manual.run_commands(page, fresh, tmp_path)
    assert fresh.get("/jobs?limit=1").json()["items"] != before
    for job in (answer for answer in answers if "attempt" in answer):
        ended = fresh.get(f"/jobs/{job['id']}?wait=300").json()
        assert ended["status"] == "succeeded", ended["error"]


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if manual.blocks(page, "python")])
def test_a_pages_python_runs(page, fresh, tmp_path):
    # The page on protocols asks the model that the recipe for clusters makes.
    fresh.train(fresh.upload(ROOT / "examples/customers.csv", "customers"), algorithm="kmeans")
    manual.run_python(page, fresh, tmp_path)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    text = re.sub(r"```.*?```", "", (ROOT / page).read_text(), flags=re.DOTALL)
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", text):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("path", FILES)
def test_generated_files_are_current(path):
    is_current = (ROOT / path).read_text(encoding="utf-8") == FILES[path]()
    assert is_current, f"{path} is stale: run `make generated`."
