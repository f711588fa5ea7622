"""Encoders, scores, recipes and features that are defined outside the package."""

import pickle
from dataclasses import replace

import awkward as ak
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import uproot
from reference_events import SAMPLE_DIRECTORY, open_nanoaod
from scipy import stats

import tnad_coffea as tnad
from tnad_coffea.digests import compute_digest
from tnad_coffea.errors import ConfigError, InputError, UnknownComponentError
from tnad_coffea.events.dijets import select_dijets
from tnad_coffea.models.components import Encoder, Score
from tnad_coffea.models.encoders.substructure import SubstructureEncoder
from tnad_coffea.models.functions import FUNCTIONS, register_function
from tnad_coffea.models.model import Model, wrap_score
from tnad_coffea.models.registries import ENCODERS, SCORES, register_encoder, register_score
from tnad_coffea.models.single_event import single_event_scorer
from tnad_coffea.training.fitting import Schedule
from tnad_coffea.training.recipes import FeatureRecipe, Recipe, Trained, register_recipe

QCD = SAMPLE_DIRECTORY / "qcd_flat_test.root"
FILESET = {"qcd": {"files": {str(QCD): "Events"}, "metadata": {"role": "background", "xsec": 1}}}
AS_DATA = {"qcd": {"files": {str(QCD): "Events"}, "metadata": {"role": "data"}}}
IN_PROCESS = {"executor": "iterative"}


class GirthEncoder(Encoder):
    exponents: tuple[float, ...] = eqx.field(static=True)

    @property
    def names(self):
        return tuple(f"girth_{exponent:g}" for exponent in self.exponents)

    def forward(self, jets):
        pt, eta, phi = jnp.unstack(jets, axis=-1)
        moments = jnp.sum(pt[..., None] * jnp.hypot(eta, phi)[..., None] ** jnp.array(self.exponents), axis=1)
        return moments / pt.sum(axis=1, keepdims=True)


class DistanceScore(Score):
    centre: jax.Array

    def forward(self, latent):
        return jnp.sum((latent - self.centre) ** 2, axis=(1, 2))


class GirthRecipe(Recipe):
    name = "girth"
    exponents: tuple[float, ...] = (1.0, 2.0)

    def prepare(self, dijets):
        return GirthEncoder(self.exponents).encode(dijets)

    def train(self, sideband, rng, on_epoch):
        return Trained(GirthEncoder(self.exponents), DistanceScore(sideband.jets.mean(axis=0)))


def compute_tau21(jets):
    return jets.tau2 / jets.tau1


def compute_mass_sum(events):
    mass = ak.sum(events.FatJet.mass[:, :2], axis=1)
    return ak.mask(mass, events.event % 3 != 0)


pytestmark = pytest.mark.usefixtures("isolated_registries")


@pytest.fixture(scope="module")
def dijets():
    return select_dijets(open_nanoaod(QCD), tnad.Selection())


def assert_reloads_only_once_registered(model, path, dijets, register):
    with pytest.raises(UnknownComponentError, match="is not registered"):
        tnad.save_model(model, path)
    with pytest.MonkeyPatch.context() as patch:
        for registry in (ENCODERS, SCORES, FUNCTIONS):
            patch.setattr(registry, "_components", dict(registry))
        register()
        tnad.save_model(model, path)
        loaded = tnad.load_model(path)
    jax.tree.map(np.testing.assert_array_equal, loaded.score_dijets(dijets), model.score_dijets(dijets))
    assert (loaded.recipe, loaded.encoder.ranges) == (model.recipe, model.encoder.ranges)
    with pytest.raises(UnknownComponentError, match=rf"{path.name}: No \w+ is registered as"):
        tnad.load_model(path)


def test_an_encoder_a_score_and_a_recipe_are_trained_saved_and_reloaded(tmp_path, dijets):
    register_recipe("girth", GirthRecipe())
    model = tnad.train(FILESET, recipe="girth", **IN_PROCESS)
    latent, score, tail = model.score_dijets(dijets)

    pt, eta, phi = dijets.constituents.astype(float).transpose(3, 0, 1, 2)
    girth = np.stack([np.average(np.hypot(eta, phi) ** k, weights=pt, axis=2) for k in (1, 2)], axis=-1)
    centre = girth[dijets.delta_eta > 1.4].mean(axis=(0, 1))
    np.testing.assert_allclose(latent, girth, rtol=1e-4)
    np.testing.assert_allclose(score, np.sum((girth - centre) ** 2, axis=(1, 2)), atol=1e-5)
    assert np.mean(tail[np.isfinite(tail)] < 0.1) == pytest.approx(0.1, abs=0.03)
    assert single_event_scorer(model)(dijets.constituents[0]) == pytest.approx(score[0], abs=1e-6)
    assert (model.recipe, model.provenance.settings["exponents"]) == ("girth", [1, 2])
    assert compute_digest(model) != compute_digest(replace(model, encoder=GirthEncoder((1.0, 3.0))))

    def register():
        register_encoder("girth", GirthEncoder)
        register_score("distance", DistanceScore)

    assert_reloads_only_once_registered(model, tmp_path / "girth.tnad", dijets, register)


def test_a_subclass_never_comes_back_as_the_built_in_encoder(tmp_path):
    class ShiftedEncoder(SubstructureEncoder):
        def forward(self, jets):
            return super().forward(jets) + 1

    model = replace(tnad.load_model("search"), encoder=ShiftedEncoder(1.0))
    with pytest.raises(UnknownComponentError, match="The encoder ShiftedEncoder is not registered"):
        tnad.save_model(model, tmp_path / "shifted.tnad")
    with pytest.raises(ConfigError, match="'substructure' is a built-in name"):
        register_encoder("substructure", ShiftedEncoder)
    register_encoder("shifted", ShiftedEncoder)
    tnad.save_model(model, tmp_path / "shifted.tnad")
    assert type(tnad.load_model(tmp_path / "shifted.tnad").encoder) is ShiftedEncoder


@pytest.mark.parametrize("centre", [(np.ones(2), np.ones(2)), "text"], ids=["nested", "not_an_array"])
def test_a_component_that_would_not_load_is_not_saved(tmp_path, centre):
    register_score("distance", DistanceScore)
    model = Model.from_components("distance", SubstructureEncoder(1.0), DistanceScore(centre))
    with pytest.raises(ConfigError, match="The score DistanceScore could not be loaded again"):
        tnad.save_model(model, tmp_path / "distance.tnad")
    assert not list(tmp_path.iterdir())


def test_a_function_score_is_calibrated_without_the_events_that_lack_it(tmp_path, dijets):
    model = tnad.calibrate(wrap_score(compute_mass_sum), AS_DATA, **IN_PROCESS)
    latent, score, tail = model.score_dijets(dijets)
    branches = uproot.concatenate({QCD: "Events"}, ["FatJet_mass", "event"])[dijets.entries]
    is_missing = ak.to_numpy(branches.event % 3 == 0)
    np.testing.assert_allclose(score, np.where(is_missing, np.nan, ak.sum(branches.FatJet_mass[:, :2], axis=1)))
    assert np.isnan(tail[is_missing]).all()
    assert stats.kstest(tail, "uniform", nan_policy="omit").statistic < 0.04
    assert (latent.shape, model.explainer, model.branches) == ((len(score), 2, 0), None, None)
    assert pickle.loads(pickle.dumps(model)).recipe == "compute_mass_sum"
    assert_reloads_only_once_registered(
        model, tmp_path / "mass.tnad", dijets, lambda: register_function("mass", compute_mass_sum)
    )


def test_a_branch_score_is_calibrated_by_name_and_reloads_without_registration(tmp_path, dijets):
    tnad.save_model(tnad.calibrate("branch:FatJet_mass", AS_DATA, **IN_PROCESS), tmp_path / "mass.tnad")
    scores = tnad.load_model(tmp_path / "mass.tnad").score_dijets(dijets)
    mass = uproot.concatenate({QCD: "Events"}, ["FatJet_mass"]).FatJet_mass[dijets.entries]
    np.testing.assert_array_equal(scores.score, ak.min(mass[:, :2], axis=1))
    assert stats.kstest(scores.tail, "uniform", nan_policy="omit").statistic < 0.04


@pytest.mark.parametrize("branch", ["tagger", "Tagger_output"])
def test_a_branch_with_one_number_an_event_is_read_with_its_special_values(branch, dijets):
    values = np.arange(len(dijets.events), dtype=float)
    values[dijets.entries[0]] = np.inf
    column = ak.mask(values, np.arange(len(values)) != dijets.entries[1])
    events = ak.zip({"tagger": column, "Tagger": ak.zip({"output": column})}, depth_limit=1)
    score = wrap_score(branch).compute_scores(replace(dijets, events=events))
    np.testing.assert_array_equal(score, [np.finfo(np.float32).max, np.nan, *dijets.entries[2:]])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("FatJet_tagger", "the branch FatJet_tagger does not exist"),
        ("PFCand_pt", "the branch PFCand_pt must give numbers of shape"),
        (lambda events: events.FatJet.mass[:, :2], r"must give numbers of shape \(\d+,\), not \(\d+, 2\)"),
        (lambda events: None, "must give numbers of shape"),
    ],
)
def test_an_unusable_score_is_refused(source, message, dijets):
    with pytest.raises(InputError, match=message):
        wrap_score(source).compute_scores(dijets)
    with pytest.raises(InputError, match="read from branches"):
        wrap_score(source)(dijets.constituents, dijets.mjj, dijets.delta_eta)


def test_jet_features_get_pulls_under_the_mps(tmp_path, dijets):
    recipe = FeatureRecipe(
        features={"mass": "msoftdrop", "tau21": compute_tau21},
        shifts={"mass": 1, "tau21": -1},
        mps=Schedule(learning_rate=0.01, batch_size=256, max_epochs=15, patience=15, min_delta=0),
    )
    model = tnad.train(FILESET, recipe=recipe, **IN_PROCESS)
    latent = model.score_dijets(dijets).latent
    assert model.encoder.names == ("pt", "mass", "tau21")
    np.testing.assert_array_equal(latent[..., 1], dijets.jets.msoftdrop)
    pulls = model.explainer.compute_pulls(latent[dijets.delta_eta > 1.4]).reshape(-1, 2)
    np.testing.assert_allclose(np.cov(pulls[np.isfinite(pulls).all(axis=1)].T), np.eye(2), atol=0.2)
    drawn = model.explainer.sample_latents(latent[:, 0, 0])
    assert stats.ks_2samp(drawn[:, 1:], latent[:, 0, 1:], nan_policy="omit").statistic.max() < 0.1

    signal = select_dijets(open_nanoaod(SAMPLE_DIRECTORY / "g_ww_narrow_3500.root"), model.selection)
    assert np.nanmedian(model.score_dijets(signal).tail) < 0.3
    assert_reloads_only_once_registered(
        model, tmp_path / "features.tnad", dijets, lambda: register_function("tau21", compute_tau21)
    )
    with pytest.raises(InputError, match="lacks FatJet_tagger"):
        FeatureRecipe(features={"tagger": "tagger"}).prepare(dijets)
