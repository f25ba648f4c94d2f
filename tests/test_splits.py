"""A clip's split comes from an option, a column or a name, and no held-out clip slips into training."""

import json
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write_csv

from vidcap.data.annotations.reading import parse_options
from vidcap.data.captions import read_data_set
from vidcap.data.splits import complete_splits
from vidcap.errors import VidcapError
from vidcap.settings.sections import Checks


def splits(*options, pool=False, videos=None):
    files, reading = parse_options(options, pool=pool)
    data = read_data_set([Path(file) for file in files], reading)
    complete_splits(data, Checks(), pool, videos)
    return {name: " and ".join(sorted(clip.splits)) for name, clip in data.clips.items()}


def by_file(*options, pool=False):
    """For the first letter of each id, how many clips each split has."""
    found = {}
    for name, split in splits(*options, pool=pool).items():
        found.setdefault(name[0], Counter())[split] += 1
    return found


@pytest.fixture
def files(tmp_path):
    def write(*names):
        for letter, name in zip("abc", names, strict=False):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(json.dumps({f"{letter}{number}": "a cat" for number in range(100)}))
        return [tmp_path / name for name in names]

    return write


@pytest.mark.parametrize(
    "names",
    [
        ("train.json", "val.json", "test.json"),
        ("set_training_v1.0.json", "set_validation_v1.0.json", "set_public_test_english_v1.1.json"),
        ("captionsTrain2014.json", "val_1.json", "TEST-00000-of-00001.json"),
        ("test/train/c.json", "test/dev/c.json", "test/test/labels/c.json"),
    ],
)
def test_files_and_folders_name_their_splits(files, names):
    assert by_file(*files(*names)) == {"a": {"train": 100}, "b": {"val": 100}, "c": {"test": 100}}


def test_without_a_file_for_validation_it_comes_from_training_alone(files):
    train, test, other = files("train.json", "test.json", "x=y.json")
    found = by_file(train, test)
    assert found["b"] == {"test": 100} and found["a"].keys() == {"train", "val"} and 3 < found["a"]["val"] < 20
    assert by_file(f"test={train}", f"Training={other}")["a"] == {"test": 100}
    assert by_file(other)["c"].keys() == by_file(train)["a"].keys() == {"train", "val", "test"}


@pytest.mark.parametrize(
    "names", [("a.json", "b.json"), ("train.json", "latest.json"), ("train_val.json", "test.json")]
)
def test_files_whose_splits_cannot_be_told_are_pooled_only_on_request(files, names):
    paths = files(*names)
    with pytest.raises(VidcapError, match=r"--captions train=FILE .* --pool"):
        splits(*paths)
    assert splits(*paths, pool=True) == splits(paths[0]) | splits(paths[1])


def test_a_mistyped_split_is_named(files):
    with pytest.raises(VidcapError, match=r"no split 'tset'\. Did you mean 'test'"):
        splits(f"tset={files('a.json')[0]}")


def test_a_column_comes_before_a_name_and_an_option_before_both(files, tmp_path):
    (train,) = files("train.json")
    other = write_csv(tmp_path / "test.csv", [("x", "val_1", "a cat")], ("id", "phase", "caption"))
    assert (splits(train, other)["x"], splits(train, f"test={other}")["x"]) == ("val", "test")


def test_keys_of_one_file_name_splits(tmp_path):
    (path := tmp_path / "all.json").write_text(
        json.dumps({"train": {"a": "a cat"}, "dev": [{"id": "b", "text": "it"}]})
    )
    assert splits(path) == {"a": "train", "b": "val"}


def test_a_file_of_splits_places_the_spans_of_its_videos(tmp_path):
    spans = [("a", 0, 1, "a cat"), ("a", 1, 2, "a pet"), ("b", 0, 1, "a dog")]
    captions = write_csv(tmp_path / "captions.csv", spans, ("id", "start", "end", "caption"))
    listed = write_csv(tmp_path / "lists.csv", [("a.mp4", "train"), ("b.mp4", "val")], ("id", "split"))
    assert splits(captions, listed) == {"a_0_1": "train", "a_1_2": "train", "b_0_1": "val"}


@pytest.mark.parametrize("layout", ["metadata", "sidecars"])
def test_folders_of_videos_keep_equal_names_apart(tmp_path, layout):
    folders = [tmp_path / name for name in ("train", "validation", "test")]
    for folder in folders:
        folder.mkdir()
        (folder / "1.mp4").touch()
        if layout == "metadata":
            write_csv(folder / "metadata.csv", [("1.mp4", "a cat")], ("file_name", "text"))
        else:
            (folder / "1.txt").write_text("a cat")
    expected = {"train/1": "train", "validation/1": "val", "test/1": "test"}
    assert splits(tmp_path) == splits(*folders) == expected
    assert splits(*(path for folder in folders for path in folder.glob("*.[ct]*"))) == expected


def test_the_videos_folders_name_splits_where_the_captions_do_not(files, tmp_path):
    (captions,) = files("captions.json")
    for number in range(99):
        (folder := tmp_path / "videos" / ("test" if number < 40 else "train") / "cats").mkdir(
            parents=True, exist_ok=True
        )
        (folder / f"a{number}.mp4").touch()
    found = splits(captions, videos=tmp_path / "videos")
    assert {found[f"a{number}"] for number in range(40)} == {"test"}
    assert {found[f"a{number}"] for number in range(40, 99)} == {"train", "val"}
    assert splits(captions, videos=tmp_path / "videos", pool=True) == splits(captions)
    by_id = write_csv(tmp_path / "a.csv", [("dev/1.mp4", "a cat"), ("test/1.mp4", "a dog")], ("file_name", "text"))
    assert splits(by_id) == {"dev/1": "val", "test/1": "test"}


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 9)), min_size=1, max_size=60))
def test_a_span_has_the_split_that_its_whole_video_would(tmp_path_factory, spans):
    folder = tmp_path_factory.mktemp("spans")
    timed = [(f"v{video}", start, start + 1, "a cat") for video, start in spans]
    whole = splits(write_csv(folder / "a.csv", [row[::3] for row in timed], ("id", "caption")))
    found = splits(write_csv(folder / "b.csv", timed, ("id", "start", "end", "caption")))
    assert found == {f"{video}_{start}_{end}": whole[video] for video, start, end, _ in timed}
