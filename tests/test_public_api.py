import tnad_coffea

RELEASED_NAMES = {"AnomalyScorer", "Binning", "DijetProcessor", "Inputs", "Labels", "Layout", "Selection", "TnadError"}
RELEASED_NAMES |= {"calibrate", "jet_constituents", "load_model", "run", "save_model", "score", "train", "write_report"}


def test_the_public_names_exist_and_have_docstrings():
    assert set(dir(tnad_coffea)) >= RELEASED_NAMES | {"load_results", "run_hunt", "run_study", "simulate_events"}
    for name in dir(tnad_coffea):
        assert getattr(tnad_coffea, name).__name__ == name
        assert getattr(tnad_coffea, name).__doc__
