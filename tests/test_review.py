"""The review page in a real browser, and the way from its CSV back to training data."""

import shutil
from pathlib import Path

import pytest
from archives import VIDEO_MODEL, film, save_table, scenes, shapes, table_of
from support import invoke, invoke_json

from vidcap.data.captions import read_captions
from vidcap.data.locating import locate_clips
from vidcap.data.videos_folder import list_folder

browsers = pytest.importorskip("playwright.sync_api")
expect = browsers.expect

HOSTILE = '</textarea><script>document.title="run"</script> =1+1'
NAMES = ['=1+1 "it\'s" <b>.mp4', "a.mp4", "sub/a.mp4", "z.mp4"]


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with browsers.sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
        page = playwright.chromium.launch(executable_path=chromium, args=quiet).new_page()
        faults = []
        page.on("pageerror", faults.append)
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
        assert not faults


def saved_clips(page, folder):
    """What `vidcap run` would make of the saved file: each clip's place, with its captions."""
    with page.expect_download() as download:
        page.get_by_role("button", name="Save").click()
    download.value.save_as(file := Path(download.value.suggested_filename))
    clips = read_captions([file])
    located = locate_clips(clips, folder.absolute(), list_folder(folder.absolute()).videos)
    return {located[name]: clip.captions for name, clip in clips.items()}


def test_corrections_are_saved_as_training_captions(page, monkeypatch):
    monkeypatch.chdir(shapes(Path("clips"), NAMES))
    invoke("caption", ".", "--model", VIDEO_MODEL, "--out", table := Path("../out.csv"))
    rows = table_of(table)
    for row, confidence in zip(rows, (0.1, 0.3, 0.2, 0.9), strict=True):
        row["confidence"] = confidence
    rows[3]["caption"] = HOSTILE
    save_table(table, rows)
    assert invoke_json("review", table, "--out", "../review.html")["shown"] == 4

    page.goto(Path("../review.html").resolve().as_uri())
    expect(page.locator("article .quiet")).to_contain_text([NAMES[0], "sub/a.mp4", "a.mp4", "edited in the table"])
    assert all(image.evaluate("image => image.naturalWidth") == 4 * 144 for image in page.get_by_role("img").all())
    boxes = page.get_by_role("textbox")
    boxes.nth(0).fill('-5 °C, and "snow"')
    boxes.nth(0).press("Enter")
    page.keyboard.press("Enter")
    page.reload()
    expect(page.get_by_role("status")).to_have_text("3 of 4 ticked")
    saved = {clip.path.relative_to(Path.cwd()).as_posix(): texts for clip, texts in saved_clips(page, Path()).items()}
    assert saved == {NAMES[0]: ['-5 °C, and "snow"'], "sub/a.mp4": [rows[2]["caption"]], "z.mp4": [HOSTILE]}
    assert "\"'-5" in Path("corrections.csv").read_text() and page.title() == "Review of out.csv"


def test_shots_keep_their_times_and_videos_are_found_wherever_they_now_are(page):
    (clips := Path("clips/sub")).mkdir(parents=True)
    for seed, path in enumerate((clips / "a.mp4", clips.parent / "a.mp4")):
        film(path, scenes([9, 11], seed), fps=8)
    invoke("caption", "clips", "--shots", "--model", VIDEO_MODEL, "--out", "out.parquet")
    moved = clips.parent.rename("moved")
    assert "--videos" in invoke("review", "out.parquet", status=1).stderr
    invoke("review", "out.parquet", "--videos", moved)
    page.goto(Path("review.html").resolve().as_uri())
    for box in page.get_by_role("checkbox").all():
        box.check()
    found = {(clip.path.parent.name, clip.start, clip.end) for clip in saved_clips(page, moved)}
    assert found == {(folder, *span) for folder in ("moved", "sub") for span in ((0, 1.125), (1.125, 2.5))}


def test_a_page_shows_a_window_of_the_least_confident():
    invoke("caption", shapes(Path("clips"), NAMES), "--model", VIDEO_MODEL, "--out", table := Path("out.csv"))
    invoke("review", table, "--skip", 1, "--limit", 2)
    second, third = sorted(float(row["confidence"]) for row in table_of(table))[1:3]
    shown = [part[:4] for part in Path("review.html").read_text().split("· confidence ")[1:]]
    assert shown == [f"{second:.2f}", f"{third:.2f}"]
    assert "none to show" in invoke("review", table, "--skip", 4, status=1).stderr
