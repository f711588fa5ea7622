import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tnad_coffea import Inputs, TnadError

RANGES = st.lists(st.lists(st.integers(1, 12), min_size=2, max_size=2).map(sorted), min_size=1, max_size=4)


@given(st.dictionaries(st.sampled_from([1, 2, 380_000]), RANGES, min_size=1))
def test_mask_equals_the_definition(tmp_path_factory, golden):
    path = tmp_path_factory.mktemp("golden") / "golden.json"
    path.write_text(json.dumps(golden))
    pairs = [(run, block) for run in (1, 2, 3, 380_000) for block in range(14)]
    expected = [any(first <= block <= last for first, last in golden.get(run, [])) for run, block in pairs]
    assert Inputs(lumi_mask=path).lumi_mask(*np.array(pairs, np.uint64).T).tolist() == expected


@pytest.mark.parametrize("text", ["", "{}", '{"1": [[5, 2]]}', '{"1": [1, 2]}', '{"run": [[1, 2]]}'])
def test_a_bad_golden_json_is_named(tmp_path, text):
    (tmp_path / "golden.json").write_text(text)
    with pytest.raises(TnadError, match=r"golden\.json cannot be read as a golden JSON"):
        Inputs(lumi_mask=tmp_path / "golden.json")
