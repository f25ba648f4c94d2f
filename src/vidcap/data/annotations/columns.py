"""What each column of a table is for. Where that is in doubt, the user is asked."""

from dataclasses import dataclass

from vidcap.data.annotations.cells import are_sentences
from vidcap.data.annotations.names import SPLITS, named_for, plain, split_name, unnumbered, words_of
from vidcap.data.annotations.reading import Reading, typed
from vidcap.data.annotations.spans import SpanColumns, find_span_columns, is_msrvtt
from vidcap.data.annotations.table import NUMBER, Table
from vidcap.errors import VidcapError, some

_CAPTION_WORDS = {"caption", "cap", "sentence", "description", "desc", "text", "narration", "summary", "reference"}
_CAPTION_WORDS |= {"ref", "paraphrase", "translation"}


@dataclass(frozen=True)
class Columns:
    """The records of JSON may differ in their keys, so a role has candidates, and a record uses the first it has."""

    ids: list[str]
    captions: list[str]  # all of these are read
    splits: list[str]
    categories: list[str]
    languages: list[str]
    spans: SpanColumns | None
    notes: list[str]  # on the columns that hold sentences or times, but are not read

    def __str__(self) -> str:
        roles = {"ids": self.ids[:1], "captions": self.captions, "splits": self.splits[:1]}
        roles["categories"] = self.categories[:1]
        parts = [f"{role} from {some(map(repr, names))}" for role, names in roles.items() if names]
        if self.spans:
            parts.append(f"times from {self.spans}")
        return "; ".join(parts)


def find_columns(table: Table, reading: Reading, among_others: bool = False) -> Columns:
    """`among_others` says that the data set has more tables than this one."""

    def candidates(role: str) -> list[str]:
        if role in reading.columns:
            return [table.column(name, "--column") for name in reading.columns[role]]
        return named_for(role, free)

    taken = {plain(name) for names in reading.columns.values() for name in names}
    free = [name for name in table.columns if plain(name) not in taken and name != NUMBER]
    ids, splits, categories, languages = map(candidates, ("id", "split", "category", "language"))
    free = [name for name in free if name not in (*ids, *splits, *categories, *languages)]
    texts = [name for name in free if are_sentences(table.sample(name))]
    captions = candidates("caption")
    if "caption" not in reading.columns:
        captions = _caption_columns(table, captions, texts)
    # A table without captions may still give the splits or the categories of the clips in the other tables.
    if not ids or not (captions or (among_others and not texts and (splits or categories))):
        raise _lacking(table, ids, captions, texts, free)
    unused = [name for name in free if name not in captions]
    if not splits and "split" not in reading.columns:
        splits = [name for name in unused if len(_splits_in(table, name)) >= (1 if among_others else 2)][:1]
    spans, notes = None, []
    if reading.columns.keys() & {"start", "end"} or not is_msrvtt(table, ids[0]):
        spans = find_span_columns(table, unused, reading)
    else:
        notes.append(f"The times in {table} are ignored, since MSR-VTT's clips are already cut.")
    if others := [name for name in texts if name in unused]:
        notes.append(
            f"{table} also has text in {some(map(repr, others))}, which is not read. "
            "To choose the captions, give --column caption=NAME for each of their columns."
        )
    return Columns(ids, list(dict.fromkeys(captions)), splits, categories, languages, spans, notes)


def _caption_columns(table: Table, named: list[str], texts: list[str]) -> list[str]:
    """`named` have a usual name for captions, and `texts` hold sentences."""
    alike = [
        name for name in texts if name not in named and {each.rstrip("s") for each in words_of(name)} & _CAPTION_WORDS
    ]
    if not (candidates := [name for name in named if table.sample(name)] + alike or named):
        return [name for name in texts if plain(name) == "name"]  # as in WebVid
    family = unnumbered(candidates[0]).rstrip("s")
    chosen = [name for name in candidates if unnumbered(name).rstrip("s") == family]
    rivals = []
    for name in (name for name in candidates if name not in chosen):
        if not any(name in record and chosen[0] in record for _, record in table.records):
            chosen.append(name)  # some records have one key, and the others another
        elif name in texts and (family, plain(name)) != ("encap", "chcap"):  # VATEX has a second language beside it
            rivals.append(name)
    if rivals:
        every = " ".join(typed("column", "caption", name) for name in (*chosen, *rivals))
        raise VidcapError(
            f"{table} has captions in {some(map(repr, chosen))}, and seems to have more in {some(map(repr, rivals))}. "
            f"Say which to read: {typed('column', 'caption', chosen[0])} for that one alone, or {every} for all."
        )
    return chosen


def _splits_in(table: Table, column: str) -> set[str]:
    """The splits in a column of any name, if it holds nothing else."""
    found = set()
    for cell in table.cells(column):
        if not isinstance(cell, str) or (split := split_name(cell.strip())) not in SPLITS:
            return set()
        found.add(split)
    return found


def _lacking(table: Table, ids: list[str], captions: list[str], texts: list[str], free: list[str]) -> VidcapError:
    guesses = {}
    if not ids:
        guesses["id"] = next((name for name in free if name not in (*texts, *captions)), "NAME")
    if not captions:
        longest = max(texts, key=lambda name: len(str(table.sample(name))), default=None)
        guesses["caption"] = longest or next((name for name in free[::-1] if name != guesses.get("id")), "NAME")
    options = list(guesses.items())
    if guess := guesses.get("caption"):
        options += [("caption", name) for name in texts if name != guess and unnumbered(name) == unnumbered(guess)]
    return VidcapError(
        f"{table} has no header or key that names its {' or its '.join(guesses)} column. "
        f"It has {table.listed_columns()}. Say which to read, as in "
        + " ".join(typed("column", role, name) for role, name in options)
    )
