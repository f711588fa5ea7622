from typing import Any, NamedTuple

import numpy as np
import pytest
from nano import load_events, read_branches, write_nanoaod


class Skim(NamedTuple):
    path: str
    weight: Any
    scores: Any


@pytest.fixture(scope="session")
def skim(tmp_path_factory, search):
    """A file of 200 events whose Runs tree has a sum of 5,000. A fifth of its weights are negative."""
    weight = np.where(np.arange(200) % 5, 2, -1).astype(np.float32)
    path = write_nanoaod(
        tmp_path_factory.mktemp("skim") / "skim.root", read_branches() | {"genWeight": weight}, 5000, basket=50
    )
    return Skim(path, weight, search(load_events(path)))
