"""Dijet tables and runs whose truth is known, for the scan's tests."""

from dataclasses import replace

import numpy as np
from toy_run import MODEL, ToyDataset, build_results
from toy_spectra import compute_dijet_counts

from tnad_coffea.results.dijet_table import DijetTable


def create_table(mjj, jet_mass, jet_score, delta_eta=0.7):
    """The toy model has one feature, whose pull is the jet's score."""
    count = len(mjj)
    jet_score = jet_score.astype(np.float32)
    return DijetTable(
        event_ids=np.arange(3 * count, dtype=np.uint64).reshape(-1, 3),
        weight=np.ones(count, np.float32),
        mjj=mjj.astype(np.float32),
        delta_eta=np.broadcast_to(delta_eta, count).astype(np.float32),
        jet_pt=np.zeros((count, 2), np.float32),
        jet_mass=jet_mass.astype(np.float32),
        score={MODEL: jet_score.sum(axis=1)},
        tail={MODEL: np.full(count, 0.5, np.float32)},
        jet_score={MODEL: jet_score},
        pulls={MODEL: jet_score[..., None].astype(np.float16)},
    )


def generate_masses(event_count, rng, efficiency=np.ones_like):
    edges = np.arange(1200, 9000, 5.0)
    counts = rng.poisson(compute_dijet_counts(event_count, edges=edges, efficiency=efficiency))
    return rng.permutation(np.repeat(edges[:-1], counts) + rng.uniform(0, 5, counts.sum()))


def generate_background(event_count, seed=0, efficiency=np.ones_like, shared_fraction=0.0):
    """Jet masses scale with m_jj. `shared_fraction` of the variance of mass and score is common to both jets."""
    rng = np.random.default_rng(seed)
    mjj = generate_masses(event_count, rng, efficiency)
    common = np.sqrt(shared_fraction) * rng.normal(size=(len(mjj), 1))
    log_mass, score = common + np.sqrt(1 - shared_fraction) * rng.normal(size=(2, len(mjj), 2))
    return create_table(mjj, 0.03 * mjj[:, None] * np.exp(0.8 * log_mass), score)


def generate_decays(mjj, jet_masses, seed=1):
    """A jet mass of None stands for a plain jet."""
    rng = np.random.default_rng(seed)
    shape = len(mjj)
    masses = [
        rng.normal(mass, 0.07 * mass, shape) if mass else 0.03 * mjj * rng.lognormal(0, 0.8, shape)
        for mass in jet_masses
    ]
    scores = [rng.normal(2 if mass else 0, 1, shape) for mass in jet_masses]
    return create_table(mjj, np.transpose(masses), np.transpose(scores))


def generate_resonance(event_count, mass, jet_masses):
    return generate_decays(np.random.default_rng(2).normal(mass, 0.04 * mass, event_count), jet_masses)


def build_scan_results(*data, signal=None, blinded=False):
    """Return a run of these tables as collision data, and of a `signal` whose efficiency is one."""
    tables = {f"data_{index}": table for index, table in enumerate(data)} | ({"signal": signal} if signal else {})
    datasets = {}
    for name, table in tables.items():
        region = np.where(table.delta_eta > 1.4, "sideband", "signal_region")
        columns = (table.score[MODEL], table.tail[MODEL], table.weight)
        datasets[name] = ToyDataset(name.partition("_")[0], table.mjj.astype(float), region, *columns)
    results = build_results(datasets, blinded=blinded)
    model = results.models[MODEL]
    infos = {name: replace(info, sum_of_weights=len(tables[name])) for name, info in results.datasets.items()}
    models = {MODEL: replace(model, latents={"pt": model.latents["width"]} | model.latents)}
    return replace(results, dijets=tables, datasets=infos, models=models)
