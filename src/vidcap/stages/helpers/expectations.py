"""Great Expectations' checks on the clip table and the caption table."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from vidcap.data.captions import SPLITS, Annotation
from vidcap.data.limits import MAX_CAPTION_CHARACTERS
from vidcap.data.text import why_not_words
from vidcap.errors import some

_CHUNK_ROWS = 250_000


def check_tables(clips: Mapping[str, Annotation]) -> dict[str, Any]:
    """`errors` stop the run, `excluded` maps clips to reasons, and `expectations` lists each check's result."""
    import great_expectations.expectations as gxe
    import pandas as pd

    def at_most(column: str, limit: int) -> Any:
        return gxe.ExpectColumnValuesToBeBetween(column=column, max_value=limit)

    checks = _Checks()
    ids, of_video = list(clips), defaultdict[str, set[str]](set)
    for clip in clips.values():
        of_video[clip.video] |= clip.splits
    clip_table = pd.DataFrame(
        [
            (min(clip.splits, default=None), len(clip.splits), len(clip.categories), len(clip.captions))
            for clip in clips.values()
        ],
        columns=["split", "splits", "categories", "captions"],
    )
    span_table = pd.DataFrame(
        [
            (len(of_video[clip.video]), clip.span[0], clip.span[1] - clip.span[0])
            for clip in clips.values()
            if clip.span
        ],
        index=[row for row, clip in enumerate(clips.values()) if clip.span],
        columns=["splits", "start", "seconds"],
    )
    errors, excluded = [], {}
    placed = gxe.ExpectColumnValuesToNotBeNull(column="split")
    if rows := checks.run("Every captioned clip has a split", clip_table[clip_table["captions"] > 0], placed):
        errors.append(f"Some clips have a split and these have none: {some(ids[row] for row in rows)}. Give all one.")
    if rows := checks.run("No clip is in two splits", clip_table, at_most("splits", 1)):
        twice = (f"{ids[row]} ({' and '.join(sorted(clips[ids[row]].splits))})" for row in rows)
        errors.append(f"These clips are in more than one split: {some(twice)}. Keep each in one.")
    if len(span_table):
        if rows := checks.run("A video's spans are in one split", span_table, at_most("splits", 1)):
            videos = dict.fromkeys(clips[ids[row]].video for row in rows)
            divided = (f"{video} ({' and '.join(sorted(of_video[video]))})" for video in videos)
            errors.append(
                f"These videos have spans in more than one split: {some(divided)}. Keep each video in one, "
                "or give --column split= to let each video's id decide its split."
            )
        for row in checks.run(
            "Spans start at 0 or later", span_table, gxe.ExpectColumnValuesToBeBetween(column="start", min_value=0)
        ):
            excluded[ids[row]] = "it starts before its video does"
        lasting = gxe.ExpectColumnValuesToBeBetween(column="seconds", min_value=0, strict_min=True)
        for row in checks.run("Spans end after they start", span_table, lasting):
            excluded[ids[row]] = "it does not end after its start"
    known = gxe.ExpectColumnValuesToBeInSet(column="split", value_set=list(SPLITS))
    if rows := checks.run("Splits are train, val or test", clip_table, known):
        names = {repr(clip_table["split"][row]): ids[row] for row in reversed(rows)}
        unknown = (f"{name} (clip {clip})" for name, clip in names.items())
        errors.append(f"Unknown split: {some(unknown)}. Use train, val and test.")
    for row in checks.run("No clip has two categories", clip_table, at_most("categories", 1)):
        excluded[ids[row]] = f"it has several categories: {some(sorted(clips[ids[row]].categories))}"
    captioned = gxe.ExpectColumnValuesToBeBetween(column="captions", min_value=1)
    for row in checks.run("Every clip has a caption", clip_table, captioned):
        excluded[ids[row]] = "it has no caption"

    captions = [(clip_id, caption) for clip_id, clip in clips.items() for caption in clip.captions]
    for start in range(0, len(captions), _CHUNK_ROWS):
        part = captions[start : start + _CHUNK_ROWS]
        faults = [why_not_words(caption[:MAX_CAPTION_CHARACTERS]) for _, caption in part]
        table = pd.DataFrame({"characters": [len(caption) for _, caption in part], "fault": faults})
        for row in checks.run("Captions split into words", table, gxe.ExpectColumnValuesToBeNull(column="fault")):
            excluded[part[row][0]] = f"its caption {part[row][1][:40]!r} {faults[row]}"
        short = at_most("characters", MAX_CAPTION_CHARACTERS)
        for row in checks.run(f"Captions have at most {MAX_CAPTION_CHARACTERS:,} characters", table, short):
            length = len(part[row][1])
            excluded[part[row][0]] = (
                f"a caption has {length:,} characters, past the limit of {MAX_CAPTION_CHARACTERS:,}"
            )
    return {"errors": errors, "excluded": excluded, "expectations": list(checks.results.values())}


class _Checks:
    def __init__(self) -> None:
        import great_expectations as gx
        from great_expectations.data_context.types.base import ProgressBarsConfig

        context = gx.get_context(mode="ephemeral")
        context.variables.progress_bars = ProgressBarsConfig(globally=False)
        asset = context.data_sources.add_pandas("vidcap").add_dataframe_asset("table")
        self._definition = asset.add_batch_definition_whole_dataframe("all")
        self.results: dict[str, dict[str, Any]] = {}

    def run(self, title: str, table: Any, expectation: Any) -> list[int]:
        """The rows that fail."""
        batch = self._definition.get_batch({"dataframe": table[[expectation.column]]})
        result = batch.validate(
            expectation, result_format={"result_format": "COMPLETE", "return_unexpected_index_query": False}
        ).result
        entry = self.results.setdefault(title, {"title": title, "rows": 0, "failed": 0})
        entry["rows"] += result["element_count"]
        entry["failed"] += result["unexpected_count"]
        rows = [int(row) for row in result["unexpected_index_list"]]
        assert len(rows) == result["unexpected_count"]
        return rows
