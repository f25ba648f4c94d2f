"""Each layout of a caption file gives the rows that its author meant, or a refusal that says what to type."""

import csv
import datetime
import json
import re
import shlex

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import invoke, invoke_json, write_csv

from vidcap.data.annotations.cells import captions_in
from vidcap.data.annotations.reading import parse_options
from vidcap.data.annotations.times import Notation
from vidcap.data.captions import read_data_set
from vidcap.errors import VidcapError


def data_set(*files, columns=(), where=()):
    return read_data_set(files, parse_options(files, columns, where)[1])


def rows(*files, **options):
    clips = data_set(*files, **options).clips.values()
    return [(clip.video, *(clip.span or ()), caption) for clip in clips for caption in clip.captions]


@pytest.fixture
def file(tmp_path):
    def write(content, name="captions.csv"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return path

    return write


def advised(error):
    """The options that a refusal suggests first."""
    found = re.findall(r"--(column|where) ('[^']*'|[^\s,]+)", str(error.value).split(" for that one alone")[0])
    given = [(option, shlex.split(value)[0].rstrip(".")) for option, value in found]
    return {"columns": [v for o, v in given if o == "column"], "where": [v for o, v in given if o == "where"]}


def test_every_published_layout_gives_its_rows(shared):
    cases = sorted(path.parent for path in (shared / "cases").glob("*/expected.txt"))
    assert len(cases) >= 11
    for case in cases:
        files = [path for path in case.rglob("*.*") if path.stem not in ("expected", "predictions", "same_as")]
        lines = [line.split("|") for line in (case / "expected.txt").read_text().splitlines() if line[0] != "#"][1:]
        expected = [(video, *(float(time) for time in times if time), caption) for video, *times, caption in lines]
        where = ["Language=English"] if case.name == "msvd_video_corpus" else []
        assert sorted(rows(*files, where=where)) == sorted(expected), case.name


WHOLE = [("a", "a cat sits"), ("a", "it's asleep, mostly"), ("b", "a dog runs")]
A, B = [text for clip, text in WHOLE if clip == "a"], "a dog runs"
CHAT = [[{"role": "user", "content": "What is it?"}, {"role": "assistant", "content": text}] for _, text in WHOLE]
WHOLE_LAYOUTS = {
    "numbered columns": f'id,Caption 1,Caption 2,caption_3\na,{A[0]},,"{A[1]}"\nb,{B},,\n',
    "python list": f'video,caption\na.mp4,"[\'{A[0]}\', ""{A[1]}""]"\nb.mp4,[\'{B}\']\n',
    "numpy list": f'video,caption\na,"[\'{A[0]}\'\n ""{A[1]}""]"\nb,[\'{B}\']\n',
    "joined": f"id\tdescriptions\tlength\na\t{A[0]};{A[1]}\t3.0\nb\t{B}\t4\n",
    "joined loosely": f"id\tcaptions\na\t{A[0]}; {A[1]}\nb\t{B}; -\nc\tx x; y y\nd\tx x; y y\n",
    "name": "videoid;name;duration\n" + "".join(f"{clip};{text};PT3S\n" for clip, text in WHOLE),
    "one likely column": "clip\tgt_caption\tcaption_id\n" + "".join(f"{clip}\t{text}\t7\n" for clip, text in WHOLE),
    "spaces": "# One a line.\n\n" + "".join(f"{clip} {text}\r\n" for clip, text in WHOLE),
    "chat": [{"id": 1, "video": f"{clip}.mp4", "messages": chat} for (clip, _), chat in zip(WHOLE, CHAT, strict=True)],
    "records by id": {"a": [{"id": 1, "caption": A[0]}, {"id": 2, "caption": A[1]}], "b": {"caption": B}},
    "wrapped": {"version": "1.0", "data": [{"video": "a", "caption": A}, {"video_id": "b", "text": B}]},
    "inner records": [
        {"id": "a", "notes": [{"id": 5, "text": each} for each in A]},
        {"id": "b", "notes": [{"text": B}]},
    ],
    "by columns": pd.DataFrame(WHOLE, columns=["video_id", "caption"]).to_dict(),
    "unix time": "id\tcaption\ttimestamp\n" + "".join(f"{clip}\t{text}\t1700000000\n" for clip, text in WHOLE),
}


@pytest.mark.parametrize("layout", WHOLE_LAYOUTS)
def test_layouts_of_whole_videos(file, layout):
    assert [row for row in rows(file(WHOLE_LAYOUTS[layout])) if row[0] < "c"] == WHOLE


SPANS = [("a", 0, 1.5, "a cat sits"), ("a", 61.25, 3700, "it sleeps"), ("b", 2, 3, "a dog runs")]
EVENTS = {"a": [{"id": 0, "segment": row[1:3], "sentence": row[3]} for row in SPANS[:2]]}
EVENTS["b"] = [{"id": 0, "segment": [2, 3], "sentence": "a dog runs"}]


def timed(header, *times, delimiter=","):
    lines = [header, *(delimiter.join([row[0], each, row[3]]) for row, each in zip(SPANS, times, strict=True))]
    return "\r\n".join(lines)


SPAN_LAYOUTS = {
    "seconds": timed("video,start,end,caption", "0,1.5", "61.25,3700", "2.0,3"),
    "clock": timed("Video,Start Time,End Time,Text", "0:00,00:01.5", "1:01.250,1:01:40", "00:00:02,0:00:03"),
    "decimal commas": "My list;;;\r\n\r\n" + timed("id;from;to;text", "0;1,500", "61,25;3.700,0", "2;3", delimiter=";"),
    "quoted commas": timed("id,start (s),end (s),text", '0,"1,5"', '"61,250",3700', '2,"0:00:03,000"'),
    "milliseconds": timed("id,start_ms,end_ms,text", "0,1500", "61250,3700000", "2000,3000"),
    "length": timed("id,start,duration,text", "0,1.5", "61.25,3638.75", "2,1"),
    "range": timed("id,time,text", "0-1.5", "1:01.25 - 1:01:40", "2 --> 3"),
    "pair": timed("id,segment,text", '"[0, 1.5]"', '"(61.25, 3700)"', "[2. 3.]"),
    "no header": "a 0 1.5##a cat sits\na 61.25 3700##it sleeps\nb 2 3##a dog runs\n",
    "lists in cells": "id\ttimestamp\tcaption\n"
    "a\t[['0:00', '0:01.5'], ['1:01.25', '1:01:40']]\t['a cat sits', 'it sleeps']\n"
    "b\t[['0:02', '0:03']]\t['a dog runs']\n",
    "parallel lists": {
        "a": {"duration": 4000, "timestamps": [[0, 1.5], [61.25, 3700]], "sentences": ["a cat sits", " it sleeps"]},
        "b": {"duration": 3, "timestamps": [[2, 3]], "sentences": ["a dog runs"]},
    },
    "database": {"version": "1", "database": {name: {"annotations": events} for name, events in EVENTS.items()}},
    "joined lists": {
        "videos": [{"id": "a"}, {"id": "b"}],
        "annotations": [dict(zip(("video_id", "start", "end", "text"), row, strict=True)) for row in SPANS],
    },
}


@pytest.mark.parametrize("layout", SPAN_LAYOUTS)
def test_layouts_of_spans(file, layout):
    assert rows(file(SPAN_LAYOUTS[layout])) == SPANS


def test_a_workbook_gives_its_times_and_each_sheet_of_captions(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    times = [(0, 1.5), (datetime.time(0, 1, 1, 250_000), datetime.timedelta(seconds=3700)), ("0:02", "3")]
    for title, chosen in (("Train", (0, 1)), ("Test", (2,))):
        sheet = book.create_sheet(title)
        for row in (["Our clips"], [], [None, "Video", "Start", "End", "Caption"]):
            sheet.append(row)
        for at in chosen:
            sheet.append([None, SPANS[at][0], *times[at], SPANS[at][3]])
    book.save(path := tmp_path / "captions.xlsx")
    data = data_set(path)
    assert rows(path) == SPANS and [min(clip.splits) for clip in data.clips.values()] == ["train", "train", "test"]
    assert "the sheet 'Sheet' is not read" in data.notes[0]


def test_a_workbook_keeps_a_caption_that_looks_like_a_formula(tmp_path):
    pd.DataFrame({"id": [7, 8], "caption": ["=1+1", "a cat"]}).to_excel(tmp_path / "a.xlsx")
    assert rows(tmp_path / "a.xlsx") == [("7", "=1+1"), ("8", "a cat")]


def test_parquet_gives_its_lists_without_its_bytes(tmp_path):
    table = {"video": [{"path": f"{name}.mp4", "bytes": b"\0\xff"} for name in "ab"], "events": list(EVENTS.values())}
    pd.DataFrame(table).to_parquet(tmp_path / "events.parquet")
    pd.DataFrame({"id": ["a", "b"], "caption": [A, [B]]}).to_parquet(tmp_path / "lists.parquet")
    assert (rows(tmp_path / "events.parquet"), rows(tmp_path / "lists.parquet")) == (SPANS, WHOLE)


SRT = (
    "1\r\n00:00:00,000 --> 00:00:01,500\r\n<i>a cat</i>\r\nsits\r\n2\r\n00:01:01,250 --> 01:01:40,000\r\nit sleeps\r\n"
)
VTT = (
    "\ufeffWEBVTT\nKind: descriptions\n\nNOTE two\nlines\n\n"
    "first\n00:02.000 --> 00:03.000 line:0\n<v Ann>a dog&nbsp;runs\n"
)


def test_files_beside_the_videos(file, tmp_path):
    for name in ("a.mp4", "b.MOV", "sub/c.v2.mp4", "d.mp4"):
        file("", name)
    subtitles = file(SRT, "a.srt"), file(VTT, "b.en.vtt")
    text = file("two men row\r\n\r\n<script> is text\r\n", "sub/c.v2.txt")
    file("How these were made.", "README.txt")
    assert rows(tmp_path) == [*SPANS, ("sub/c.v2", "two men row"), ("sub/c.v2", "<script> is text")]
    assert rows(*subtitles, text) == rows(tmp_path) and not data_set(*subtitles).unsplit
    assert ["README.txt" in note or "used: d." in note for note in data_set(tmp_path).notes] == [True, True]
    file(VTT.replace("a dog", "un chien"), "b.fr.vtt")
    file(SRT, "a.vtt")
    with pytest.raises(VidcapError, match="several languages: en"):
        rows(tmp_path)
    assert rows(tmp_path, where=["language=en", "language="])[:3] == SPANS


def test_msrvtts_times_are_of_clips_that_are_already_cut(file):
    clip = {"video_id": "video7", "start time": 20.5, "end time": 31, "category": 3}
    published = file({"videos": [clip], "sentences": [{"video_id": "video7", "caption": "a cat"}]}, "a.json")
    assert rows(published) == rows(file([clip | {"caption": "a cat"}], "b.json")) == [("video7", "a cat")]
    assert rows(published, columns=["start=start time", "end=end time"]) == [("video7", 20.5, 31, "a cat")]
    assert rows(file("video,start time,end time,caption\nvideo7,1,2,a cat\n")) == [("video7", 1, 2, "a cat")]


def test_a_stray_quote_is_text_between_tabs_and_a_cell_may_have_several_lines(file):
    assert rows(file('id\tcaption\na\t"one two\nb\t"so" it is\nc\tof 40"\n')) == [
        ("a", '"one two'),
        ("b", '"so" it is'),
        ("c", 'of 40"'),
    ]
    assert rows(file('id,caption\na,"one,\ntwo, three"\n')) == [("a", "one, two, three")]


@pytest.mark.parametrize(
    "caption", ["[music] a man sings [applause]", "he waves; she nods", "fish &amp;chips", "(sic)"]
)
def test_prose_stays_one_caption(file, caption):
    assert rows(file(f"id,caption\na,{caption}\n")) == [("a", caption)]


@pytest.mark.parametrize(
    ("content", "cause", "expected"),
    [
        ("movie,blurb\na,a cat sits\n", "its id or its caption column. It has 'movie', 'blurb'", [("a", "a cat sits")]),
        ("video_id\tWhat is seen\na\ta cat\n", "names its caption column", [("a", "a cat")]),
        ("id,caption,description\na,a cat,a pet\n", "more in 'description'", [("a", "a cat")]),
        ("id,caption_en,caption_fr\na,a cat,un chat\n", "more in 'caption_fr'", [("a", "a cat")]),
        ("id,lang,text\na,en,a cat\nb,en,a dog\nb,fr,un chien\n", r"en \(2\), fr", [("a", "a cat"), ("b", "a dog")]),
    ],
)
def test_a_refusal_gives_options_that_work(file, content, cause, expected):
    with pytest.raises(VidcapError, match=cause) as error:
        rows(file(content))
    assert rows(file(content), **advised(error)) == expected


def test_options_choose_columns_and_rows(file):
    path = file("n,Take,a,b,t0,t1,Good\n1,x,a cat,a pet,1,2,1.0\n2,y,a dog,a pup,3,4,0\n3,z,a cow,,5,6,2\n")
    named = ["id=take", "caption=a", "caption=B"]
    with pytest.raises(VidcapError, match="--column start=t0 --column end=t1"):
        rows(path, columns=named)
    assert rows(path, columns=[*named, "start="], where=["good=1"]) == [("x", "a cat"), ("x", "a pet")]
    assert rows(path, columns=[*named, "start=t0", "end=t1"], where=["good=0", "good=2", "n=3"]) == [
        ("z", 5, 6, "a cow")
    ]
    for options, cause in (
        ({"columns": ["id=tkae"]}, "no column 'tkae'.* 'Take'"),
        ({"columns": ["label=a"]}, "no role 'label'"),
        ({"columns": named, "where": ["good=yes"]}, "keeps no row. That column holds '1.0', '0', '2'"),
        ({"where": ["good"]}, "takes COLUMN=VALUE"),
    ):
        with pytest.raises(VidcapError, match=cause):
            rows(path, **options)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", 'id,caption\nc1,"one\nc2,two\nc3,of 40"\n', "line 2 to line 4: a quoted field takes in"),
        ("a.csv", "id,caption\na,\"['one', 'tw...\"\n", "line 2: .* not a whole list"),
        ("a.csv", 'id;caption\nc1;"one\nc2\ttwo"\n', "line 2 to line 3: a quoted field takes in"),
        ("a.csv", "id;caption\na;[‘one’, ‘two’]\n", "not a whole list"),
        ("a.csv", 'id,start,end,caption\na,0,"1,234",x\n', "line 2: .* 1.234 or 1234 seconds"),
        ("a.csv", "id;start;end;caption\na;0,5;1.234;x\n", "1.234 or 1234 seconds"),
        ("a.csv", "id,start,end,caption\na,0,1,x\nb,0,,y\n", "line 3: it has only one of a start and an end"),
        ("a.csv", "id,start,end,caption\na,0,soon,x\n", "line 2: in 'end', 'soon' is not a time"),
        ("a.csv", "id,start,caption\na,0,x\n", "times in 'start'"),
        ("a.csv", "id,start_frame,end_frame,caption\na,0,50,x\n", "times in 'start_frame', 'end_frame'"),
        ("a.csv", "id,von,bis,caption\na,0:01,0:05,x\n", "times in 'von', 'bis'"),
        ("a.json", {"a": {"timestamps": [[0, 1], [1, 2]], "sentences": ["x", "y", "z"]}}, "2 spans and 3 captions"),
        ("a.json", [{"id": "a", "start": 0, "end": 10**400, "text": "x"}], "is not a time"),
        ("a.json", '{"a": "a cat", "a": "a pet"}', "the key 'a' twice"),
        ("a.srt", SRT + "\r\nand more\r\n", "line 9: 'and more' belongs to no cue"),
        ("a.xlsx", "id,caption\n", "not an .xlsx workbook"),
        ("a.parquet", "id,caption\n", "not a Parquet file"),
        ("a.xls", "", "Save it as .xlsx"),
    ],
)
def test_what_is_unclear_is_refused_with_its_place(file, name, content, cause):
    with pytest.raises(VidcapError, match=cause):
        rows(file(content, name))


@given(st.lists(st.text(st.characters(exclude_categories=["Cs"]), max_size=12), max_size=4))
def test_a_list_comes_back_however_it_was_printed(items):
    for printed in (repr(items), json.dumps(items), str(np.array(items, dtype=object))):
        assert captions_in(printed, None) == items


@given(st.integers(0, 6 * 3600 * 1000), st.sampled_from(".,"))
def test_a_time_comes_back_however_it_was_written(milliseconds, mark):
    seconds, fraction = divmod(milliseconds, 1000)
    clocks = [f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}", f"{seconds // 60}:{seconds % 60:02}"]
    for whole in (seconds, *clocks):
        assert round(1000 * Notation(mark).seconds(f"{whole}{mark}{fraction:03}")) == milliseconds


@given(st.lists(st.text('ab ,;\t"', min_size=1, max_size=12), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_a_table_that_csv_wrote_comes_back(tmp_path_factory, texts, delimiter):
    written = [(f"c{at}", f"x{text}x") for at, text in enumerate(texts)]
    path = tmp_path_factory.mktemp("tables") / "a.csv"
    write_csv(path, written, ("id", "caption"), delimiter=delimiter, quoting=csv.QUOTE_MINIMAL)
    assert rows(path) == [(clip, " ".join(text.split())) for clip, text in written]


def test_score_reads_lists_and_spans(file, no_java):
    references = file(
        SPAN_LAYOUTS["lists in cells"].replace("a ", "there is a small ").replace("it ", "now we see it ")
    )
    best = rows(references)
    by_id = {f"{video}_{start:g}_{end:g}": caption for video, start, end, caption in best}
    records = [dict(zip(("video", "start", "end", "caption"), row, strict=True), reference="a b") for row in best]
    for predictions in (by_id, records):
        assert invoke_json("score", file(predictions, "p.json"), "--captions", references)["BLEU-4"] == pytest.approx(1)
    failed = invoke("score", file(records[:2], "p.json"), "--captions", f"test={references}", status=1)
    assert "no prediction: b_2_3" in failed.stderr


def test_other_columns_of_sentences_are_named_even_when_the_user_chose_one(file):
    path = file("clip,blurb,blurb 2\na,A dog runs.,It is fast.\n")
    with pytest.raises(VidcapError, match=r"--column caption=blurb --column .caption=blurb 2"):
        data_set(path)
    assert any("'blurb 2', which is not read" in note for note in data_set(path, columns=["caption=blurb"]).notes)
