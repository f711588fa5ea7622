from dataclasses import replace

import nano
import pytest

from tnad_coffea import load_model
from tnad_coffea.errors import ConfigError
from tnad_coffea.inputs.filesets import SAMPLE
from tnad_coffea.models.model import wrap_score
from tnad_coffea.study.config import read_study
from tnad_coffea.study.runner import compute_study
from tnad_coffea.study.samples import read_samples
from tnad_coffea.training.recipes import PUBLISHED


def read_study_samples(study):
    with study.execution.start_engine() as engine:
        return read_samples(study, engine)


def compute_with_stage_names(study, samples, checkpoint_directory, models=None):
    """Return the results, and the first two words of the name of each stage that was trained."""
    stage_names = {}

    def record_stage(name, *_):
        stage_names[" ".join(name.split()[:2])] = None

    return compute_study(study, samples, models or {}, checkpoint_directory, record_stage), list(stage_names)


def test_only_damaged_or_outdated_checkpoints_are_recomputed(study_directory):
    study = read_study(study_directory / "latents.toml", grid=[{"bond_dim": [2]}])
    samples = read_study_samples(study)
    directory = study_directory / "checkpoints"
    results, stage_names = compute_with_stage_names(study, samples, directory)
    assert stage_names == ["cell 1"]
    assert compute_with_stage_names(study, samples, directory)[1] == []

    next(directory.glob("CellResult*")).write_text("{")
    repeated_results, stage_names = compute_with_stage_names(study, samples, directory)
    assert (stage_names, repeated_results.cells) == (["cell 1"], results.cells)
    for name in ("train", "background"):
        events = getattr(samples, name)
        changed_samples = replace(samples, **{name: replace(events, inputs=events.inputs[::-1])})
        assert compute_with_stage_names(study, changed_samples, directory)[1] == ["cell 1"]


@pytest.mark.slow
def test_a_study_of_root_files_trains_an_autoencoder_once(study_directory):
    qcd = nano.write_nanoaod(study_directory / "qcd.root", nano.read_branches(stop=1500), sum_of_weights=1)
    columns = nano.read_branches(source=nano.GRAVITON)
    graviton = nano.write_nanoaod(study_directory / "graviton.root", columns, sum_of_weights=1)
    study = read_study(study_directory / "root.toml", train=[qcd], test=[qcd], signals=[graviton])
    samples = read_study_samples(study)
    directory = study_directory / "checkpoints"
    results, stage_names = compute_with_stage_names(study, samples, directory, {"search": load_model("search")})
    assert stage_names == ["autoencoder, l", "cell 1"]
    separations = {baseline.name: baseline.separation["graviton"] for baseline in results.baselines}
    assert list(separations) == ["reconstruction loss", "Gaussian mixture", "m_jj alone", "search model"]
    assert separations["m_jj alone"].auc.mean > 0.97
    assert separations["reconstruction loss"].auc.mean > 0.8
    assert separations["search model"].auc.mean > 0.85
    first_loss, second_loss = results.latents[0].autoencoder_fit.validation_losses
    assert second_loss < first_loss

    next(directory.glob("CellResult*")).unlink()
    repeated_results, stage_names = compute_with_stage_names(study, samples, directory)
    assert (stage_names, repeated_results.cells) == (["cell 1"], results.cells)


def test_a_model_that_reads_branches_is_rejected_before_training(study_directory):
    study = read_study(study_directory / "latents.toml")
    with pytest.raises(ConfigError, match="Model tau1 reads branches"):
        compute_study(study, read_study_samples(study), {"tau1": wrap_score("FatJet_tau1")}, study_directory / "out")
    assert not (study_directory / "out").exists()


def test_the_bundled_studies():
    paper = read_study("paper")
    assert (paper.mps, paper.seeds) == (PUBLISHED, 5)
    sizes = {(cell.latent_dim, cell.bond_dim) for cell in paper.list_cells()}
    assert sizes == {(4, 2), (4, 4), (4, 8), (4, 16), (8, 32), (16, 32)}
    assert {cell.latent_dim for cell in paper.list_cells(latent_dim=8)} == {8}
    assert len(set(paper.list_cells(latent_dim=8))) == len(paper.list_cells()) - 1
    assert SAMPLE.samefile(read_study("quick").train[0])


def test_paths_are_relative_to_the_study_file_unless_they_are_options(study_directory):
    (study_directory / "models.toml").write_text('models = ["paper", "mine.tnad"]')
    assert read_study(study_directory / "models.toml").models == ("paper", str(study_directory / "mine.tnad"))
    assert read_study(study_directory / "models.toml", models=["mine.tnad"]).models == ("mine.tnad",)
