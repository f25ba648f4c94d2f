"""An LSTM's words come out in the form that the training captions gave them."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vidcap.data.text import as_written, sentences, words
from vidcap.models.generators.lstm.spelling import Spelling
from vidcap.models.vocabulary import Vocabulary

ENGLISH = [
    "A man holds an iPhone (AT&T, U.S.).",
    "A woman in New York buys a new car.",
    "Maria's dog doesn't run. It sleeps on Maria's sofa.",
    "The dog holds a new ball.",
]
PIECES = ["A", "man's", "İki", "ΟΔΟΣ", "(big)", '"so"', "U.S.", "AT&T,", "3.5", "猫が", "。", "Can’t", "cannot", "x."]


def fitted(captions):
    counts = Counter(word for caption in captions for word in words(caption))
    return Spelling.fit([[caption] for caption in captions], Vocabulary.fit(counts, 1))


@pytest.mark.parametrize(
    "captions",
    [
        ENGLISH,
        ["a man is cooking", "it's a dog"],
        ["一个男人在用iPhone打电话。", "妈妈在做饭，孩子在玩。"],
        ["男の人が歌っています。", "猫がボールで遊んでいます。"],
        ["一个 男人 在 唱歌", "一只 小猫 在 睡觉"],
        ["¿Qué hace el niño?", "Ein Mann fährt ein Auto.", "Собака бежит по Москве."],
    ],
)
def test_training_captions_are_written_as_they_were(captions, tmp_path):
    fitted(captions).save(tmp_path / "spelling.json")
    assert [Spelling.load(tmp_path / "spelling.json").write(words(caption)) for caption in captions] == captions


@pytest.mark.parametrize(
    "caption",
    ["The woman buys an iPhone.", "A man in New York holds a new sofa.", "Dog doesn't hold Maria's ball."],
)
def test_new_sentences_follow_the_same_habits(caption):
    assert fitted(ENGLISH).write(words(caption)) == caption


def test_a_bracket_is_never_left_open():
    assert fitted(ENGLISH).write(words("an iphone at & t car")) == "An iPhone AT&T car."


@given(st.lists(st.lists(st.sampled_from(PIECES), min_size=1).map(" ".join), min_size=1), st.randoms())
def test_no_word_is_changed_by_its_spelling(captions, random):
    captions = [*captions, "A man."]
    for caption in captions:
        said, forms, gaps = as_written(caption)
        assert said == words(caption) and "".join(map(str.__add__, gaps, [*forms, ""])) == caption
    said = words(" ".join(captions))
    said = [word for word in random.sample(said, len(said)) if "'" not in word]  # a clitic joins any word before it
    assert words(fitted(captions).write(said)) == said


def test_sentences_end_at_full_stops_but_not_at_initials():
    text = 'Dr. Lee visits the U.S. capital at 3.5 mph. She says "Hi!" 猫が寝る。犬が走る'
    assert sentences(text) == [
        "Dr. Lee visits the U.S. capital at 3.5 mph.",
        'She says "Hi!"',
        "猫が寝る。",
        "犬が走る",
    ]


def test_a_model_that_learnt_whole_chinese_words_keeps_them():
    assert Vocabulary(["男人", "在"]).split("男人 在") == ["男人", "在"]
    assert Vocabulary(["男", "人", "在"]).split("男人 在") == ["男", "人", "在"]
