"""The real MLflow UI in headless Chromium. `make test-ui` runs this, and rewrites the README's pictures."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from support import COMMAND, ROOT, serving, vidcap, wait_until

from vidcap.tracking.registry import registry

IMAGES = ROOT / "docs" / "images"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

expect.set_options(timeout=90_000)

CHANGES = [
    [],
    ["generators.motion=null"],
    ["training.max_epochs=2"],
    ["training.max_epochs=5", "training.rate=0.001"],
    ["seed=1"],
    ["seed=1", "training.max_epochs=1"],
    ["seed=1", "training.max_epochs=1", "training.rate=0.001"],
    ["seed=1", "training.max_epochs=3", "training.rate=0.0003"],
    ["seed=1", "training.max_epochs=2", "training.batch=512"],
    ["seed=1", "generators.motion=null"],
]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Ten runs of the demo. VIDCAP_UI_WORKSPACE names a workspace that already has them."""
    if named := os.environ.get("VIDCAP_UI_WORKSPACE"):
        return Path(named)
    folder = tmp_path_factory.mktemp("ui")
    for settings in CHANGES:
        vidcap("run", "--demo", "--workspace", folder, *(f"--set={each}" for each in settings))
    return folder


@pytest.fixture(scope="module")
def runs(workspace):
    with registry(workspace, "vidcap") as models:
        return [models.client.get_run(version.run_id) for version in models.versions().values()]


@pytest.fixture(scope="module")
def address(workspace, tmp_path_factory):
    """What `vidcap ui` prints and opens."""
    printed = tmp_path_factory.mktemp("printed") / "stdout"
    with printed.open("w") as stdout, serving([*COMMAND, "ui", "--workspace", workspace], stdout=stdout):
        wait_until(printed.read_text)
        yield printed.read_text().strip()


@pytest.fixture(scope="module")
def page(address):
    url = address.partition("/#")[0]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(base_url=url, viewport={"width": 1600, "height": 760})
        page.route(lambda address: not address.startswith(url), lambda route: route.abort())
        yield page
        browser.close()


def test_the_table_shows_which_run_is_best_and_what_differs(page, address, runs):
    page.goto(address)
    expect(page.get_by_text("MLflow Assistant").first).to_be_visible()
    page.get_by_role("button", name="Close").last.click()
    for column in ("val_CIDEr", "test_CIDEr", "verdict", "version", "training.max_epochs"):
        expect(page.get_by_role("columnheader").filter(has_text=column).last).to_be_in_viewport()
    heights = {}
    for run in runs:
        expect(name := page.get_by_text(run.info.run_name, exact=True)).to_be_in_viewport()
        heights[name.bounding_box()["y"]] = run.data.metrics["val_CIDEr"]
    assert len(heights) == len(CHANGES) and runs[1].info.run_name.startswith("quick, no motion")
    assert [heights[y] for y in sorted(heights)] == sorted(heights.values(), reverse=True)
    page.mouse.move(0, 0)
    page.wait_for_timeout(1000)  # for the panel to slide away
    page.screenshot(path=IMAGES / "compare.png")


def test_two_runs_compare(page, address, runs):
    page.goto(address)
    for run in runs[:2]:
        page.get_by_role("row").filter(has_text=run.info.run_name).get_by_role("checkbox").first.check()
    page.get_by_role("button", name="Compare", exact=True).click()
    expect(page.get_by_text("Comparing 2 Runs")).to_be_visible()
    expect(page.get_by_text("generators.motion.persist").last).to_be_attached()


def test_the_champion_is_in_the_registry(page, workspace, tmp_path):
    page.goto("/#/models/vidcap")
    with registry(workspace, "vidcap") as models:
        aliases = models.aliases()
    for alias in ("champion", "challenger"):
        link = page.get_by_role("link", name=f"Version {aliases[alias]}", exact=True)
        expect(page.get_by_role("row").filter(has=link)).to_contain_text(alias)
    page.screenshot(path=tmp_path / "registry.png")


def test_the_report_and_the_candidates_open(page, runs, tmp_path):
    artifacts = f"/#/experiments/{runs[0].info.experiment_id}/runs/{runs[0].info.run_id}/artifacts"
    page.goto(f"{artifacts}/candidates.json")
    expect(page.get_by_text("synthetic_val_000").first).to_be_visible()
    page.screenshot(path=tmp_path / "candidates.png")
    page.get_by_text("report.html").first.click()
    report = page.frame_locator("iframe").first
    expect(report.get_by_text("promoted to champion")).to_be_visible()
    expect(report.locator("img").first).not_to_have_js_property("naturalWidth", 0)
    page.screenshot(path=tmp_path / "report.png")

    content = page.frames[-1].content()
    page.goto("about:blank")
    page.set_viewport_size({"width": 1084, "height": 1080})
    page.set_content(content)
    page.screenshot(path=IMAGES / "report.png")
