"""A smooth model of simulated QCD jets, which stands in for Run 2's 18 million events in the scan's benchmarks."""

from dataclasses import dataclass, replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.special import ndtr

import tnad_coffea as tnad
from tests.toy_spectra import compute_dijet_counts
from tnad_coffea.results.dijet_table import DijetTable
from tnad_coffea.scan.counts import JET_FRACTIONS, JET_MASS_BIN_COUNT, ScanAxes, ScanCounts, find_mass_bins
from tnad_coffea.stats.weights import compute_bin_index, compute_effective_weights

RUN_2_EVENTS = 18_000_000
COMPONENT_COUNT = 20
STEP_COUNT = 1500
CELL_SHAPE = (len(JET_FRACTIONS), JET_MASS_BIN_COUNT)
CUT_FRACTIONS = -np.diff(JET_FRACTIONS, append=0)
LOG_PT_GRID = np.arange(-1, 1.3, 0.05)  # ln(pT / 1 TeV)
# QCD is uniform in exp |Δη|, so each of these stands for a third of the signal region.
DELTA_ETAS = np.log(1 + (np.exp(1.4) - 1) * np.array([1, 3, 5]) / 6)


def read_tables(paths, cache_directory):
    """Return the signal region's dijet table of each dataset, with weights that add up to its efficiency."""
    fileset = {}
    for path in map(Path, paths):
        dataset = fileset.setdefault(path.stem.rpartition("_")[0], {"files": {}, "metadata": {"role": "signal"}})
        dataset["files"][str(path)] = "Events"
    if not (cache_directory / "summary.json").exists():
        tnad.run(fileset, output=cache_directory)
    results = tnad.load_results(cache_directory)
    return {
        name: replace(table, weight=table.weight / results.datasets[name].sum_of_weights)
        for name, table in results.dijets.items()
    }


def find_cells(table, axes):
    """Return each jet's index in `CELL_SHAPE`, (events, 2)."""
    return np.ravel_multi_index(
        (axes.find_cuts(table.jet_score[axes.model]), find_mass_bins(table.jet_mass)), CELL_SHAPE
    )


def compute_log_pt(mjj, delta_eta):
    return np.log(mjj / 2000 / np.cosh(delta_eta / 2))


def compute_probabilities(parameters, log_pt):
    """Return (pT, cells): a mixture of normals in the mass bin, each with its own fractions of the cuts."""
    powers = jnp.stack([jnp.ones_like(log_pt), log_pt], axis=1)
    logits, mean, log_width = jnp.einsum("pt,qtc->qpc", powers, parameters["components"])
    inner_edges = ndtr(
        (jnp.arange(1, JET_MASS_BIN_COUNT) - 10 * mean[..., None]) / (1.5 + jnp.exp(log_width)[..., None])
    )
    masses = jnp.diff(inner_edges, prepend=0, append=1)
    cuts = jax.nn.softmax(np.log(CUT_FRACTIONS) + jnp.einsum("pt,tcl->pcl", powers, parameters["cuts"]))
    return jnp.einsum("pc,pcl,pcm->plm", jax.nn.softmax(logits), cuts, masses).reshape(len(log_pt), -1) + 1e-9


@dataclass(frozen=True)
class Surrogate:
    """The probability of each cut and bin of mass for one jet, as a smooth function of its pT."""

    parameters: dict
    axes: ScanAxes
    observed: np.ndarray
    """(pT, cells): the effective counts that it was fitted to."""

    @classmethod
    def fit_tables(cls, tables, axes):
        weights = [
            compute_effective_weights(table.weight.astype(float), compute_bin_index(np.log(table.mjj), 0.05))
            for table in tables
        ]
        table = DijetTable.concatenate(tables)
        pt_bin = np.abs(compute_log_pt(table.mjj, table.delta_eta)[:, None] - LOG_PT_GRID).argmin(axis=1)
        observed = np.zeros((len(LOG_PT_GRID), np.prod(CELL_SHAPE)))
        np.add.at(observed, (pt_bin[:, None], find_cells(table, axes)), np.concatenate(weights)[:, None])

        def compute_loss(parameters):
            # The penalties keep the tight cuts, which few jets pass, from following those jets.
            penalty = jnp.square(jnp.diff(parameters["cuts"], axis=2)).sum() + jnp.square(parameters["cuts"][1]).sum()
            return penalty - jnp.vdot(observed, jnp.log(compute_probabilities(parameters, LOG_PT_GRID)))

        components = np.zeros((3, 2, COMPONENT_COUNT))
        components[1, 0] = np.linspace(-0.3, 3.1, COMPONENT_COUNT)
        components[1, 1] = np.arange(COMPONENT_COUNT) % 2  # masses that scale with pT, and fixed ones
        parameters = {"components": jnp.array(components), "cuts": jnp.zeros((2, COMPONENT_COUNT, len(JET_FRACTIONS)))}
        optimiser = optax.adam(optax.cosine_decay_schedule(0.05, STEP_COUNT))

        def update_parameters(carry, _):
            updates, state = optimiser.update(jax.grad(compute_loss)(carry[0]), carry[1])
            return (optax.apply_updates(carry[0], updates), state), None

        (parameters, _), _ = jax.lax.scan(
            update_parameters, (parameters, optimiser.init(parameters)), length=STEP_COUNT
        )
        return cls(parameters, axes, observed)

    def compute_expected(self, event_count=RUN_2_EVENTS):
        """Return the events (m_jj, cells, cells). The two jets share their pT, which correlates them."""
        spectrum = compute_dijet_counts(event_count, edges=self.axes.mjj_edges)
        log_pt = compute_log_pt(np.exp(self.axes.log_mjj)[:, None], DELTA_ETAS)
        jets = np.asarray(compute_probabilities(self.parameters, log_pt.ravel()), float).reshape(*log_pt.shape, -1)
        return spectrum[:, None, None] * (jets.mT @ jets) / len(DELTA_ETAS)

    def count_jets(self, selection, mjj):
        """Return the simulated jets that pass `selection` within 30% of this m_jj, and the model's number of them."""
        is_near = np.abs(LOG_PT_GRID - compute_log_pt(mjj, DELTA_ETAS[1])) < 0.3
        expected = self.observed.sum(axis=1, keepdims=True) * compute_probabilities(self.parameters, LOG_PT_GRID)
        cells = np.reshape([self.observed, expected], (2, -1, *CELL_SHAPE))[:, is_near, selection.cut :]
        return sum(cells[..., slice(*window)].sum(axis=(1, 2, 3)) for window in set(selection.windows))


def convert_cells(events):
    """Return the `ScanCounts` of events (m_jj, cells, cells)."""
    events = events.reshape(len(events), *CELL_SHAPE, *CELL_SHAPE)
    jets = events.sum(axis=(3, 4)) + events.sum(axis=(1, 2))
    pairs = np.zeros((len(JET_FRACTIONS), len(events), JET_MASS_BIN_COUNT, JET_MASS_BIN_COUNT))
    for first, second in np.ndindex(len(JET_FRACTIONS), len(JET_FRACTIONS)):
        pairs[min(first, second)] += events[:, first, :, second]
    return ScanCounts.from_exclusive_cuts(jets.swapaxes(0, 1), pairs)
