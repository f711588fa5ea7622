import nano
import pytest

from tnad_coffea.study.results import StudyResults
from tnad_coffea.training.recipes import PaperSchedules

SIGNAL = "<b>$signal"


def test_an_interrupted_study_resumes_and_writes_its_report(tnad, study_directory, monkeypatch):
    output_directory = study_directory / "out"
    trained_initialisers = []
    train_scores = PaperSchedules.train_scores

    def interrupt_second_call(self, architecture, *arguments):
        trained_initialisers.append(architecture.initialiser)
        if len(trained_initialisers) == 2:
            raise KeyboardInterrupt
        return train_scores(self, architecture, *arguments)

    monkeypatch.setattr(PaperSchedules, "train_scores", interrupt_second_call)
    with pytest.raises(SystemExit):
        tnad("study", study_directory / "latents.toml", "-o", output_directory)
    assert not (output_directory / "study.json").exists()
    output = tnad("study", study_directory / "latents.toml", "-o", output_directory)
    assert trained_initialisers == ["unitary_shared", "normal", "normal"]
    assert "no m_jj" in output

    json_text = (output_directory / "study.json").read_text()
    results = StudyResults.model_validate_json(json_text)
    cell = results.cells[0]
    assert cell.separation[SIGNAL].auc.mean > 0.95
    assert cell.fits[0] != cell.fits[1]
    assert sum(cell.background_scores) == pytest.approx(1)
    assert [baseline.name for baseline in results.baselines] == ["Gaussian mixture"]
    assert (results.latents[0].encoder, results.latents[0].mps.parameters) == (None, 12)
    page = (output_directory / "study.html").read_text()
    assert "&lt;b&gt;$signal" in page
    assert SIGNAL not in page
    assert page.count("<img") == len(list(output_directory.glob("figures/*.pdf"))) == 4
    assert str(study_directory) not in page + json_text


@pytest.mark.parametrize(
    "arguments", ["--test ../data.root --signal ../test.h5", "--test ../test.h5 --signal ../data.root"]
)
def test_the_signal_region_of_data_needs_unblind(tnad, study_directory, arguments):
    nano.write_nanoaod(study_directory / "data.root", nano.convert_to_data(nano.read_branches()))
    with pytest.raises(SystemExit, match=r"collision data.*--unblind"):
        tnad("study", "--train", "../train.h5", *arguments.split(), "-o", "out")


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ("paper", "Give --train and --test"),
        ("quick --train ../train.h5", "Give --train and --test"),
        ("absent", "no such study"),
        ("memory://user:secret@studies/mine.toml", "^(?!.*secret).*is a URL"),
        ("paper --seeds 0", "seeds"),
        ("paper --train ../train.h5 --test ../test.h5", "1 to 20 signals"),
        ("paper --train ../train.h5 --test ../train.h5 --signal ../test.h5", "train.h5 is given twice"),
        ("paper --train ../train.h5 --test ../test.h5 --signal ../wider.h5", "wider has latents with l = 2"),
    ],
)
def test_invalid_input_gives_a_one_line_error(tnad, study_directory, arguments, pattern):
    with pytest.raises(SystemExit, match=pattern):
        tnad("study", *arguments.split(), "-o", "out")
