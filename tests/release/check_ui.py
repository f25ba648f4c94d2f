"""The real MLflow UI in headless Chromium. `make test-ui` runs this, and rewrites the README's pictures."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from support import COMMAND, ROOT, serving, vidcap

from vidcap.tracking.registry import registry

IMAGES = ROOT / "docs" / "images"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """The demo, and the demo without its motion generator. VIDCAP_UI_WORKSPACE names one that already has both."""
    if named := os.environ.get("VIDCAP_UI_WORKSPACE"):
        return Path(named)
    folder = tmp_path_factory.mktemp("ui")
    vidcap("run", "--demo", "--workspace", folder)
    vidcap("run", "--demo", "--workspace", folder, "--set", "generators.motion=null", "--set", "name=no-motion")
    return folder


@pytest.fixture(scope="module")
def runs(workspace):
    with registry(workspace, "vidcap") as models:
        return [models.client.get_run(models.version(number).run_id).info for number in (1, 2)]


@pytest.fixture(scope="module")
def page(workspace):
    with serving([*COMMAND, "ui", "--workspace", workspace]) as url, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(base_url=url, viewport={"width": 1280, "height": 900})
        page.route(lambda address: not address.startswith(url), lambda route: route.abort())
        yield page
        browser.close()


def test_two_runs_compare(page, runs):
    page.goto(f"/#/experiments/{runs[0].experiment_id}/runs?workflowType=machine_learning")
    expect(page.get_by_text("MLflow Assistant").first).to_be_visible()
    page.get_by_role("button", name="Close").last.click()
    for run in runs:
        row = page.get_by_role("row").filter(has_text=run.run_name)
        row.get_by_role("checkbox").first.check()
    page.get_by_role("button", name="Compare", exact=True).click()
    expect(page.get_by_text("Comparing 2 Runs")).to_be_visible()
    for section in ("Visualizations", "Run details"):
        page.get_by_text(section, exact=True).click()
    for switch in page.get_by_text("Show diff only").all():
        switch.click()
    expect(page.get_by_text("generators.motion.persist").last).to_be_visible()
    expect(page.get_by_text("val_CIDEr", exact=True).last).to_be_visible()
    page.set_viewport_size({"width": 1280, "height": 1080})
    page.get_by_text("Comparing 2 Runs").scroll_into_view_if_needed()
    page.wait_for_timeout(1000)  # for the sections to fold
    page.screenshot(path=IMAGES / "compare.png", clip={"x": 196, "y": 0, "width": 1084, "height": 1080})


def test_the_champion_is_in_the_registry(page, tmp_path):
    page.goto("/#/models/vidcap")
    expect(page.get_by_role("row").filter(has_text="Version 1")).to_contain_text("champion")
    expect(page.get_by_role("row").filter(has_text="Version 2")).to_contain_text("challenger")
    page.screenshot(path=tmp_path / "registry.png")


def test_the_report_and_the_candidates_open(page, runs, tmp_path):
    artifacts = f"/#/experiments/{runs[0].experiment_id}/runs/{runs[0].run_id}/artifacts"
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
