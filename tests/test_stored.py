"""What released versions stored must keep opening. Never rewrite tests/stored; a new format adds a folder."""

import pytest
from support import ROOT

from vidcap import Captioner
from vidcap.features.table import FeatureTable
from vidcap.storage import FORMAT, read_json


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_stored_model_captions_stored_features_as_it_did(number):
    folder = ROOT / "tests" / "stored" / f"format{number}"
    expected = read_json(folder / "captions.json")
    features = {name: FeatureTable(folder / name).arrays(list(expected)) for name in ("who", "what")}
    assert Captioner.load(folder / "model").caption(features=features) == list(expected.values())
