import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write_csv

from vidcap.data.captions import read_captions
from vidcap.data.splits import seeded_split
from vidcap.data.text import sentence, tokenize, why_not_words, words
from vidcap.data.videos_folder import NameIndex, list_folder
from vidcap.errors import ClipError, VidcapError

CLIPS = {
    "007": ["a man, in a café", 'he says "hi"; she waves'],
    "-abc": ["=1+1 <script> ${x}"],
    "NA": ["a dog", "a dog"],
}
PAIRS = [(clip, caption) for clip, captions in CLIPS.items() for caption in captions]
DOCUMENTS = {
    "msrvtt": {
        "videos": [{"video_id": clip, "id": n, "split": "validate", "category": 3} for n, clip in enumerate(CLIPS)],
        "sentences": [{"video_id": clip, "caption": caption, "sen_id": n} for n, (clip, caption) in enumerate(PAIRS)],
    },
    "coco": {
        "images": [{"id": n, "file_name": f"{clip}.mp4"} for n, clip in enumerate(CLIPS)],
        "annotations": [{"id": n, "image_id": list(CLIPS).index(c), "caption": t} for n, (c, t) in enumerate(PAIRS)],
    },
    "vatex": [{"videoID": clip, "enCap": captions, "chCap": ["一个男人在唱歌"]} for clip, captions in CLIPS.items()],
    "mapping": CLIPS,
}


def read(*paths):
    return {clip: annotation.captions for clip, annotation in read_captions(paths).items()}


@pytest.mark.parametrize("form", DOCUMENTS)
def test_json_formats_give_the_same_clips(tmp_path, form):
    (path := tmp_path / "captions.json").write_text(json.dumps(DOCUMENTS[form], indent=1), "utf-8-sig")
    assert read(path) == CLIPS


def test_line_formats_give_the_same_clips(tmp_path):
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"video": c, "text": t}) + "\r\n\n" for c, t in PAIRS))
    (tmp_path / "a.txt").write_text("".join(f"{clip}\t{caption}\r\n" for clip, caption in PAIRS), "utf-8")
    assert read(tmp_path / "a.jsonl") == read(tmp_path / "a.txt") == CLIPS


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("ending", ["\r\n", "\n", "\r"])
def test_a_table_as_spreadsheets_save_it(tmp_path, delimiter, ending):
    rows = [(), ("", ""), (" Video ID", "CAPTION ", ""), *((f"{c}.MP4", f" {t} ", "") for c, t in PAIRS), ("", "", "")]
    options = {"delimiter": delimiter, "lineterminator": ending, "encoding": "utf-8-sig"}
    assert read(write_csv(tmp_path / "a.csv", rows, header=["My captions, 2nd try"], **options)) == CLIPS


def test_an_extension_is_dropped_unless_it_tells_two_clips_apart(tmp_path):
    rows = [("a.mp4", "one"), ("a", "two"), ("b.mp4", "three"), ("b.mov", "four")]
    clips = read(write_csv(tmp_path / "a.csv", rows, header=("video_id", "caption")))
    assert clips == {"a": ["one", "two"], "b.mov": ["four"], "b.mp4": ["three"]}
    assert NameIndex([("b.mp4", 1), ("b.MOV", 2)], "videos").match(["b.mov"]) == {"b.mov": 2}


def test_msrvtt_in_two_files_is_one_data_set(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(DOCUMENTS["msrvtt"]))
    test = {"videos": [{"video_id": "t", "split": "test"}], "sentences": [{"video_id": "t", "caption": "a cat"}]}
    (tmp_path / "b.json").write_text(json.dumps(test))
    clips = read_captions([tmp_path / "a.json", tmp_path / "b.json", tmp_path / "a.json"])
    assert (clips["007"].splits, clips["007"].categories, clips["t"].splits) == ({"val"}, {"3"}, {"test"})
    assert clips["007"].captions == CLIPS["007"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"video_id,caption\na,one, two\n", "line 2: more fields"),
        (b'video_id,caption\na,"one\nb,two\n', "line 3.*quoted"),
        (b"video_id,caption\n,one\n", "line 2: the clip id is empty"),
        (b"video_id,caption,caption\na,one,two\n", "two columns named 'caption'"),
        (b"name,words\na,one\n", "no header"),
        ("video_id,caption\na,café\n".encode("cp1252"), "not UTF-8"),
        ("video_id,caption\na,one\n".encode("utf-16"), "not UTF-8"),
        (b'{"videos": [{"video_id"', "not valid JSON"),
        (b"video_id,caption\n", "no captions"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(VidcapError, match=cause):
        read(tmp_path / "a.csv")


def test_a_seeded_split_has_the_asked_shares():
    splits = [seeded_split(f"clip{number}", 0, 0.1, 0.2) for number in range(5000)]
    assert [round(splits.count(name) / 5000, 1) for name in ("train", "val", "test")] == [0.7, 0.1, 0.2]
    assert splits != [seeded_split(f"clip{number}", 1, 0.1, 0.2) for number in range(5000)]


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("A man's dog doesn't like T-shirts, 3.5 times!", "a man 's dog does n't like t-shirts 3.5 times"),
        ("Cafe\u0301 déjà vu.", "café déjà vu"),
        ("Собака бежит", "собака бежит"),
        ("कुत्ता दौड़ता है।", "कुत्ता दौड़ता है"),
        ("一个 男人 在唱歌。", "一 个 男 人 在 唱 歌"),
        ("猫がiPhoneで遊ぶ", "猫 が iphone で 遊 ぶ"),
        ("one\rtwo\x0cthree\u2028four", "one two three four"),
    ],
)
def test_words_survive_in_every_script(caption, expected):
    assert tokenize(caption) == expected.split() and why_not_words(caption) is None


@pytest.mark.parametrize("caption", ["ผู้ชายกำลังร้องเพลงอยู่บนเวที"])
def test_text_without_spaces_is_recognised(caption):
    assert "cannot be split into words" in why_not_words(caption)


@given(st.lists(st.sampled_from(["a", "man's", "can't", "café", "(big)", "3.5", "t-shirt,", "&", "я", "cannot"])))
def test_a_generated_sentence_splits_into_its_own_words(parts):
    said = words(" ".join(parts))
    assert tokenize(sentence(said)) == said


def test_videos_are_found_however_they_are_named(tmp_path):
    names = ["UPPER.MP4", "sub/my clip e\u0301.mov", "a/twin.mp4", "b/twin.mp4", "._x.mp4", "UPPER.jpg", "notes.txt"]
    for name in [*(f"videos/{name}" for name in names), "outside.mp4"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found = [path.relative_to(tmp_path / "videos").as_posix() for path in list_folder(tmp_path / "videos").videos]
    assert sorted(found) == sorted(names[:4])
    index = NameIndex(((name, name) for name in found), "videos")
    assert list(index.match(["UPPER", "my clip é", "a/twin", "data/b/twin"]).values()) == names[:4]
    for clip, cause in (("twin", "several"), ("../outside", "not found"), (str(tmp_path / "outside"), "not found")):
        error = index.match([clip])[clip]
        assert isinstance(error, ClipError) and cause in str(error)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["001.mp4"], {"cam1/001": None, "cam2/001": None}),
        (["001.mp4"], {"001": "001.mp4", "cam2/001": None}),
        (["cam1/001.mp4"], {"001": None, "cam1/001": "cam1/001.mp4"}),
        (["a.mp4"], {"a.mp4": "a.mp4", "a.mov": None}),
        (["a.mp4", "a.ogg", "a.h264", "b.h264"], {"a": "a.mp4", "b": "b.h264"}),
    ],
)
def test_no_file_goes_to_two_ids(files, expected):
    found = NameIndex(((name, name) for name in files), "videos").match(expected)
    assert {clip: None if isinstance(item, ClipError) else item for clip, item in found.items()} == expected
