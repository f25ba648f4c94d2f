"""`caption --out` goes on where it stopped, does nothing twice, and loses nothing that a person wrote."""

import json
import os
import shutil
import unicodedata
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from archives import STORED, VIDEO_MODEL, Work, film, registered, save_table, scenes, shapes, table_of
from hypothesis import given
from hypothesis import strategies as st
from support import array_data, invoke, invoke_json, write_csv

from vidcap.archive import reading
from vidcap.archive.formats import TABLES, write_rows
from vidcap.archive.rows import COLUMNS, Model, is_edited, stamped
from vidcap.archive.table import Table, own_state
from vidcap.cli.output import Output

OUT = Path("out.csv")


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def work(monkeypatch):
    return Work(monkeypatch)


@pytest.fixture
def arrays(tmp_path):
    """The command on 14 clips' precomputed features, which is quick."""
    features = array_data(tmp_path, 14)[2:]

    def run(*options, model=STORED / "format4/model", out=OUT, status=0):
        return invoke("caption", *features, "--model", model, "--out", out, *options, status=status)

    return run


def caption(*options, status=0):
    return invoke("caption", *options, "--model", VIDEO_MODEL, status=status)


def edit(row=0, **cells):
    rows = table_of(OUT)
    rows[row] |= cells
    save_table(OUT, rows)


@pytest.mark.parametrize("form", TABLES)
def test_after_ctrl_c_the_rows_so_far_are_there_and_the_same_command_ends_as_an_unbroken_one(arrays, work, form):
    arrays("--explain", out=(whole := Path(f"whole.{form}")))
    work.taken()
    work.stop_at = 6
    arrays("--explain", out=(out := Path(f"out.{form}")), status=1)
    assert len(list(reading.read_rows(out, form))) == 6
    shutil.rmtree("cache")  # the file is enough
    arrays("--explain", out=out)
    assert out.read_bytes() == whole.read_bytes() and work.taken() == 14
    arrays("--explain", out=out)
    assert out.read_bytes() == whole.read_bytes() and work.taken() == 0


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_rows_that_never_reached_the_file_are_not_made_again(arrays, work, monkeypatch, options):
    work.stop_at = 9
    with monkeypatch.context() as patch:  # as under SIGKILL
        patch.setattr(Table, "write", lambda table: None)
        arrays(*options, status=1)
    (journal,) = Path("cache").rglob("rows-*")
    journal.write_bytes(journal.read_bytes()[:-20])
    arrays(*options)
    assert len(table_of(OUT)) == 14 and work.taken() == 14 + 1 and not journal.exists()


def test_only_new_and_changed_videos_are_captioned_and_no_caption_is_dropped(work):
    shapes(clips := Path("clips"), ["a.mp4", "b.mp4", "sub/c.mp4", "d.mp4", "gone.mp4"])
    (clips / "late.mp4").touch()
    caption(clips, "--out", OUT, status=1)
    work.taken()
    stat = (clips / "a.mp4").stat()
    shutil.copyfile(clips / "b.mp4", clips / "a.mp4")
    os.utime(clips / "a.mp4", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    (clips / "b.mp4").touch()
    (clips / "d.mp4").rename(clips / "sub/moved.mp4")
    (clips / "gone.mp4").unlink()
    shapes(clips, ["late.mp4", "new.mp4"], seed=1)
    assert "3 videos captioned, 3 done before" in caption(clips, "--out", OUT).stderr and work.taken() == 3
    caption(clips, "--out", fresh := Path("fresh.csv"))
    assert table_of(OUT)[0]["video"] == "clips/gone.mp4" and table_of(OUT)[1:] == table_of(fresh)
    work.taken()
    caption(clips.absolute(), clips / "a.mp4", "--out", OUT)
    assert len(table_of(OUT)) == 7 and not work.taken()
    caption(clips / "gone.mp4", "--out", OUT, status=1)
    assert table_of(OUT)[-1]["video"] == "clips/gone.mp4" and table_of(OUT)[-1]["caption"]


def test_two_versions_are_mixed_only_when_asked(arrays, work):
    first, second = (registered(Path(f"./v{n}").absolute(), n, STORED / f"format{n}/model") for n in (3, 4))
    work.stop_at = 5
    arrays(model=first, status=1)
    edit(caption="my words")
    before = OUT.read_bytes()
    assert "by version 3, and this is version 4" in arrays(model=second, status=1).stderr
    assert (
        "another model" in arrays(model=registered(Path("v").absolute(), 3, STORED / "format2/model"), status=1).stderr
    )
    assert OUT.read_bytes() == before
    arrays("--other-versions", "keep", model=second)
    assert [row["version"] for row in table_of(OUT)] == ["3"] * 5 + ["4"] * 9
    arrays("--other-versions", "redo", model=second)
    arrays(model=second)
    assert [row["version"] for row in table_of(OUT)] == ["3"] + ["4"] * 13 and table_of(OUT)[0]["caption"] == "my words"


def test_edited_rows_outlast_a_changed_video_other_options_and_even_overwrite(work):
    shapes(clips := Path("clips"), ["a.mp4", "b.mp4", "c.mp4", "d.mp4"])
    caption(clips, "--out", OUT)
    edit(0, caption="=my words")
    edit(1, note="ask Kim")
    save_table(OUT, [*table_of(OUT)[:3], {"video": "elsewhere.mp4", "caption": "added"}])
    shapes(clips, ["a.mp4", "b.mp4", "c.mp4"], seed=1)
    assert "clips/a.mp4 or the options have changed" in caption(clips, "--out", OUT, "--every", 1).stderr
    rows = table_of(OUT)
    assert [row["caption"] for row in rows[:2]] == ["added", "'=my words"] and rows[2]["note"] == "ask Kim"
    assert [row["start"] for row in rows] == ["", "", "", "0.0", "1.0", "0.0", "1.0"]
    edited = OUT.read_bytes()
    caption(clips, "--out", OUT, "--overwrite")
    (copy,) = Path().glob("out-*.csv")
    assert copy.read_bytes() == edited and len(table_of(OUT)) == 4 and "my words" not in OUT.read_text()


def test_an_edit_that_is_saved_during_the_work_is_kept(arrays, work):
    stale = []
    work.meanwhile = {
        5: lambda: stale.extend(table_of(OUT)),
        13: lambda: save_table(OUT, [stale[0] | {"caption": "x"}]),
    }
    arrays()
    rows = table_of(OUT)
    assert len(rows) == 14 and rows[0]["caption"] == "x" and work.taken() == 14


def test_a_table_as_a_spreadsheet_saves_it_gives_the_same_rows(work):
    caption(shapes(Path("clips"), ["-a.mp4", "é; b.mp4"]), "--every", 1.125, "--out", OUT)
    clean = OUT.read_bytes()
    work.taken()
    german = [
        {
            name.title(): cell.replace(".", ",") if name in COLUMNS[1:3] + COLUMNS[6:7] else cell
            for name, cell in row.items()
        }
        for row in table_of(OUT)
    ]
    for row in german:
        row["Video"], row["Stamp"] = unicodedata.normalize("NFD", row["Video"]), f" {row['Stamp']}"
    save_table(OUT, [german[2], german[3], {}, german[0], german[1]], "utf-8", delimiter=";", lineterminator="\n")
    caption("clips", "--every", 1.125, "--out", OUT)
    assert OUT.read_bytes() == clean and not work.taken()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text.encode("cp1252"), "CSV UTF-8"),
        (lambda text: text.encode("utf-16"), "CSV UTF-8"),
        (lambda text: f"Our archive\r\n{text}".encode(), "line 1: text above the header"),
        (lambda text: text.replace("café", "café, and, more", 1).encode(), "a cell has no column name"),
        (lambda text: text.replace("a café", '"a café', 1).encode(), "Close each quoted field"),
        (lambda text: text.replace(",,0.", ",,high.", 1).encode(), "line 2: 'high"),
    ],
)
def test_a_table_that_cannot_be_read_back_whole_is_left_alone(arrays, change, cause):
    arrays()
    text = "".join(line for line in OUT.read_text("utf-8-sig").splitlines(True) if max(line) <= "\xff")
    OUT.write_bytes(content := change(text))
    assert cause in arrays(status=1).stderr and OUT.read_bytes() == content


def test_a_script_may_edit_parquet_and_add_typed_columns(arrays, work):
    arrays(out="out.parquet")
    table = pd.read_parquet("out.parquet").iloc[[5, 1, 2]]
    table.assign(caption=["mine", *table.caption[1:]], stars=[None, 4.5, None]).to_parquet("out.parquet")
    work.taken()
    arrays(out="out.parquet")
    table = pd.read_parquet("out.parquet")
    assert (table.caption[5], table.stars[1], len(table), work.taken()) == ("mine", 4.5, 14, 11)


@given(
    st.lists(st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1).filter(str.strip), min_size=2),
    st.data(),
)
def test_any_text_comes_back_as_it_was_written(tmp_path_factory, texts, data):
    form, prefix = data.draw(st.sampled_from(TABLES)), data.draw(st.sampled_from(["", "=", "'-", '"', "]"]))
    rows = [{"video": prefix + video, "caption": prefix + text} for video, text in pairwise(texts)]
    rows = [stamped(row | {"confidence": 0.5, "version": 2}, Model("m", 2), "a" * 12, 0, True) for row in rows]
    write_rows(path := tmp_path_factory.getbasetemp() / "texts", form, rows, dict.fromkeys(rows[0]))
    assert list(reading.read_rows(path, form)) == rows and not any(map(is_edited, rows))


def test_json_is_read_across_the_pieces_in_which_it_arrives(monkeypatch):
    rows = [
        stamped({"video": "a" * n, "confidence": None, "version": 1, "caption": "]"}, Model("m", 1), "a" * 12, 0, True)
        for n in range(1, 60)
    ]
    write_rows(path := Path("a.json"), "json", rows, {})
    monkeypatch.setattr(reading, "_HEAD", 150)
    assert list(reading.read_rows(path, "json")) == rows == json.loads(path.read_text())


def test_a_file_from_before_stamps_is_replaced_unless_it_was_edited(arrays):
    with Output(OUT, "caption", overwrite=False).writing() as draft:
        draft.write_text(old := "video,caption,error\n000,a stamp on a letter,\n")
    OUT.write_text(old + "001,mine,\n")
    assert "add --overwrite" in arrays(status=1).stderr
    OUT.write_text(old)
    arrays()
    assert len(table_of(OUT)) == 14


def test_one_command_at_a_time_writes_a_file(arrays):
    with own_state(OUT):
        assert "Another `vidcap caption` is writing" in arrays(status=1).stderr


@pytest.mark.parametrize("form", TABLES)
@pytest.mark.parametrize("options", [["--explain"], ["--every", 1]])
def test_score_reads_every_table(form, options, no_java):
    shapes(clips := Path("clips"), ["-red.mp4", "sub/blue.mp4"])
    (clips / "broken.mp4").touch()
    rows = json.loads(caption(clips, "--out", f"out.{form}", *options, "--json", status=1).stdout)
    truth = [
        (Path(row["video"]).stem, row.get("start"), row.get("end"), row["caption"]) for row in rows if "caption" in row
    ]
    write_csv(Path("truth.csv"), truth, ("video_id", "start", "end", "caption"))
    assert invoke_json("score", f"out.{form}", "--captions", "truth.csv")["ROUGE-L"] == pytest.approx(1)


@pytest.mark.parametrize("option", [["--shots"], ["--every", 1]])
def test_a_long_video_goes_on_from_the_middle(work, option):
    film(video := Path("long.mp4"), scenes([10] * 11))
    caption(video, *option, "--out", whole := Path("whole.srt"))
    work.stop_at = work.taken() - 2
    caption(video, *option, "--out", out := Path("out.srt"), status=1)
    assert 4 <= out.read_text().count("-->") <= 9
    caption(video, *option, "--out", out)
    assert out.read_text() == whole.read_text() and work.taken() == out.read_text().count("-->") == 11


def test_a_folder_gets_a_file_of_subtitles_for_each_video_and_edited_ones_stay(work):
    (clips := Path("clips/sub")).mkdir(parents=True)
    for seed, name in enumerate(("a.mp4", "a.mov", "b.mp4", "c.mp4")):
        film(clips / name, scenes([10, 12], seed))
    command, subs = ["clips", "--shots", "--format", "vtt", "--out", "subs"], Path("subs/sub")
    caption(*command)
    assert sorted(path.name for path in subs.iterdir()) == ["a.mov.vtt", "a.mp4.vtt", "b.vtt", "c.vtt"]
    assert "2\n00:00:01.000 --> 00:00:02.200\n" in (subs / "b.vtt").read_text() and work.taken() == 8
    (subs / "b.vtt").write_text("mine")
    (subs / "a.mov.vtt").unlink()
    caption(*command)
    assert (subs / "a.mov.vtt").exists() and not work.taken()
    for name in ("b.mp4", "c.mp4"):
        film(clips / name, scenes([10, 10, 10], len(name)))
    assert "b.vtt was edited" in caption(*command, status=1).stderr
    assert (subs / "b.vtt").read_text() == "mine" and (subs / "c.vtt").read_text().count("-->") == 3


def test_a_name_that_is_not_utf8_is_captioned_once(work):
    shapes(clips := Path("clips"), ["a.mp4"])
    (clips / "a.mp4").rename(clips / os.fsdecode(b"caf\xe9.mp4"))
    for out in ("out.csv", "out.parquet", "out.json") * 2:
        caption(clips, "--out", out)
    assert work.taken() == 3 and len(table_of(OUT)) == 1 and np.isfinite(float(table_of(OUT)[0]["confidence"]))
