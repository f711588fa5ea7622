import h5py
import numpy as np
import pytest
from nano import QCD

from tnad_coffea import Selection, TnadError, load_model, run, save_model, train
from tnad_coffea.analysis.sampler import Sampler, SampleRequest
from tnad_coffea.errors import InputError, ModelFileError, UncalibratedWarning
from tnad_coffea.events.blinding import UNBLINDED
from tnad_coffea.execution.engine import Execution
from tnad_coffea.inputs.filesets import read_fileset
from tnad_coffea.models.file import load_scoring
from tnad_coffea.training.recipes import PaperRecipe

SCHEDULE = {"learning_rate": 0.03, "batch_size": 128, "max_epochs": 40, "patience": 40, "min_delta": 0}
RECIPE = PaperRecipe(architecture={"bond_dim": 2, "initialiser": "unitary_shared"}, mps=SCHEDULE)


def write_hdf5(path, **datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)
    return str(path)


def read_dijets(paths, max_events=None, **execution):
    request = SampleRequest(lambda dijets: [dijets.constituents], UNBLINDED, "sideband", max_events=max_events)
    with Execution(**execution).start_engine() as engine:
        (sample,) = Sampler(engine, Selection()).read_samples([read_fileset(paths)], request)
    return sample.columns[0]


def build_constituents(event_count):
    """Return (pT, Δη, Δφ), with 30 of the 100 rows filled."""
    rng = np.random.default_rng(0)
    constituents = np.zeros((event_count, 2, 100, 3), np.float32)
    constituents[:, :, :30] = rng.normal(0, 0.2, (event_count, 2, 30, 3))
    constituents[:, :, :30, 0] = -np.sort(-rng.exponential(20, (event_count, 2, 30)))
    return constituents


def test_constituents_are_reordered_to_pt_first_and_hardest_first(tmp_path):
    expected = build_constituents(5)
    stored = expected[..., [1, 2, 0]].astype(np.float64)
    stored[1:3] = stored[1:3, :, np.random.default_rng(1).permutation(100)]
    paths = [write_hdf5(tmp_path / f"{i}.h5", jetConstituentsList=x) for i, x in enumerate(np.split(stored, [2, 4]))]
    np.testing.assert_array_equal(read_dijets(paths), expected)


def test_a_bounded_sample_is_drawn_from_the_whole_file(tmp_path):
    path = write_hdf5(tmp_path / "sorted.h5", latent_space=np.arange(1000.0).repeat(2).reshape(1000, 2, 1))
    assert np.histogram(read_dijets(path, 200)[:, 0, 0], 4, (0, 1000))[0].min() > 30


@pytest.mark.parametrize(
    ("datasets", "message"),
    [
        ({"other": np.ones(3)}, "neither latent_space nor jetConstituentsList"),
        ({"latent_space": np.ones((9, 16))}, r"shape \(9, 16\)"),
        ({"latent_space": np.full((9, 2, 4), np.nan)}, "not finite"),
        ({"latent_space": np.ones((9, 2, 8))}, r"shape \(2, 8\), and the files before it \(2, 4\)"),
    ],
)
def test_other_layouts_are_refused(tmp_path, datasets, message):
    good_path = write_hdf5(tmp_path / "good.h5", latent_space=np.ones((9, 2, 4)))
    with pytest.raises(InputError, match=f"bad.h5.*{message}"):
        read_dijets([good_path, write_hdf5(tmp_path / "bad.h5", **datasets)])


def test_latents_of_another_size_can_be_skipped(tmp_path):
    paths = [
        write_hdf5(tmp_path / f"{i}.h5", latent_space=np.full((9, 2, x), i * 1.0)) for i, x in enumerate((4, 8, 4))
    ]
    np.testing.assert_array_equal(read_dijets(paths, skip_bad_files=True)[:, 0, 0], np.repeat([0, 2], 9))


def test_unreadable_files_and_swapped_features_are_refused(tmp_path):
    (tmp_path / "text.h5").write_text("not HDF5")
    write_hdf5(tmp_path / "swapped.h5", jetConstituentsList=build_constituents(2))
    for name, cause in {"text.h5": "damaged", "absent.h5": "no such file", "swapped.h5": "negative pT"}.items():
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            read_dijets(tmp_path / name)


def test_latents_give_a_score_and_no_encoder(tmp_path):
    latent = np.random.default_rng(0).normal(0, 0.1, (600, 2, 1))
    with pytest.warns(UncalibratedWarning, match="trained on latents"):
        model = train(write_hdf5(tmp_path / "latents.h5", latent_space=latent), recipe=RECIPE)
    assert (model.recipe, model.provenance.trained_on[0].files) == ("latent", ("latents.h5",))
    save_model(model, tmp_path / "model.tnad")
    compute_score = load_scoring(tmp_path / "model.tnad")
    assert np.median(compute_score(latent + 0.4)) > 3 * np.median(compute_score(latent))
    with pytest.raises(ModelFileError, match="trained on latents"):
        load_model(tmp_path / "model.tnad")


def test_constituents_give_a_whole_model_with_no_calibration(tmp_path):
    path = write_hdf5(tmp_path / "jets.h5", jetConstituentsList=build_constituents(500)[..., [1, 2, 0]])
    (config := tmp_path / "quick.toml").write_text("[search.mps]\nmax_epochs = 1")
    with pytest.warns(UncalibratedWarning, match="not calibrated"):
        train(path, config=config, output=tmp_path / "model.tnad")
    assert load_model(tmp_path / "model.tnad").uncalibrated == ("signal_region", "sideband")


def test_unsupported_uses_are_refused(tmp_path):
    path, small_path = (write_hdf5(tmp_path / f"{n}.h5", latent_space=np.ones((n, 2, 1))) for n in (600, 9))
    for paths, recipe, message in [
        ([path], "search", "--recipe paper"),
        ([path, QCD], RECIPE, "Split dataset"),
        ([path, path], RECIPE, "listed twice"),
        ([small_path], RECIPE, "Too few events"),
    ]:
        with pytest.raises(TnadError, match=message):
            train(paths, recipe=recipe)
    with pytest.raises(TnadError, match="without m_jj"):
        run(path, "search")
