"""Spectra whose truth is known, for the bump hunt's tests and benchmarks. They share no code with the fit."""

import numpy as np
from scipy.optimize import least_squares
from scipy.special import expit
from scipy.stats import norm

from tnad_coffea.hunt.spectra import UNCUT, Cut, RunSpectra, SignalSample, Spectrum

EDGES = np.arange(1200, 9101, 50.0)
TIGHT = Cut("model", 0.1)
QCD_COEFFICIENTS = (11.3, 4.7, 0, 0)  # as fitted to the reference QCD

TURN_ONS = {
    "none": np.ones_like,
    "normal, 91% at 1300": lambda mjj: norm.cdf(mjj, 1100, 150),
    "sharp normal, 50% at 1400": lambda mjj: norm.cdf(mjj, 1400, 60),
    "wide normal, 50% at 2200": lambda mjj: norm.cdf(mjj, 2200, 200),
    "logistic, 88% at 1300": lambda mjj: expit((mjj - 1100) / 100),
    "linear up to 1600": lambda mjj: np.clip((mjj - 700) / 900, 0, 1),
    "two triggers": lambda mjj: 0.9 * norm.cdf(mjj, 1000, 120) + 0.1 * norm.cdf(mjj, 1550, 120),
}
"""Trigger efficiencies, as functions of m_jj in GeV."""


def compute_dijet_counts(event_count, p=QCD_COEFFICIENTS, edges=EDGES, sqrt_s=13_000, efficiency=np.ones_like):
    """Integrate the dijet function times an efficiency by the midpoint rule, to `event_count` above 1300 GeV."""
    mjj = np.linspace(edges[:-1], edges[1:], 801)[1::2]
    x = mjj / sqrt_s
    density = (1 - x) ** p[0] / x ** (p[1] + p[2] * np.log(x) + p[3] * np.log(x) ** 2)
    values = (density * efficiency(mjj)).mean(axis=0) * np.diff(edges)
    return event_count * values / values[edges[:-1] >= 1300].sum()


def compute_peak_counts(event_count, mass, width=0.05):
    """A Gaussian whose standard deviation is `width` times its mass."""
    return event_count * np.diff(norm.cdf(EDGES, mass, width * mass))


def compute_tailed_peak_counts(event_count, mass):
    """A peak with a third of its events in a long tail to low mass, as radiation gives."""
    tail = np.diff(np.minimum(EDGES / mass, 1) ** 5)
    return compute_peak_counts(2 * event_count / 3, mass, 0.04) + event_count / 3 * tail


def create_spectrum(counts, weight=1.0):
    return Spectrum(counts * weight, counts * weight**2)


def create_run(*data, background=None, signal=None, edges=EDGES, **fields):
    """Each sample is the uncut spectrum and optionally the tight one: counts for data, `Spectrum`s for the others."""
    cuts = [UNCUT, TIGHT][: len(data or background)]
    return RunSpectra(
        lumi=1,
        edges=edges,
        cuts=cuts,
        data=dict(zip(cuts, map(create_spectrum, data), strict=True)) if data else None,
        background=dict(zip(cuts, background, strict=True)) if background else None,
        signals={"signal": SignalSample(dict(zip(cuts, signal, strict=True)), 10)} if signal else {},
        **fields,
    )


def _tune_function(compute_log_density, initial):
    """Return a function of m_jj, with the parameters that make it most like the reference QCD up to 7 TeV."""
    x = np.arange(1300, 7000, 50) / 13_000
    target = QCD_COEFFICIENTS[0] * np.log1p(-x) - QCD_COEFFICIENTS[1] * np.log(x)
    fit = least_squares(lambda p: p[0] + compute_log_density(x, *p[1:]) - target, [0, *initial])
    return lambda mjj: np.exp(compute_log_density(mjj / 13_000, *fit.x[1:]) + fit.x[0])


def build_true_densities():
    """Return backgrounds as functions of m_jj. The last three are in none of the fit's families."""
    return {
        "the dijet function": _tune_function(lambda x, a, b: a * np.log1p(-x) - b * np.log(x), [10, 5]),
        "x^−a exp(−bx − cx²)": _tune_function(lambda x, a, b, c: -a * np.log(x) - b * x - c * x**2, [5, 10, 5]),
        "(1 − x^⅓)^a x^−b": _tune_function(lambda x, a, b: a * np.log1p(-np.cbrt(x)) - b * np.log(x), [10, 2]),
        "exp(−a x^b)": _tune_function(lambda x, a, b: -a * x**b, [40, 0.4]),
        "(1 − x)^a (1 + 8x²) x^−b": _tune_function(
            lambda x, a, b: a * np.log1p(-x) + np.log1p(8 * x**2) - b * np.log(x), [10, 5]
        ),
        "x^−a exp(−b x^1.5)": _tune_function(lambda x, a, b: -a * np.log(x) - b * x**1.5, [5, 10]),
    }


def integrate_density(density, event_count, edges=EDGES):
    """Integrate a function of m_jj by the midpoint rule, to `event_count` above 1300 GeV."""
    values = density(np.linspace(edges[:-1], edges[1:], 81)[1::2]).mean(axis=0) * np.diff(edges)
    return event_count * values / values[edges[:-1] >= 1300].sum()
