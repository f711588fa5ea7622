import numpy as np
from scipy.stats import binomtest
from toy_run import MODEL, build_results, generate_dataset

from tnad_coffea.stats.pass_rates import compute_pass_rates, compute_spectra

DATA = generate_dataset("data", 2000)


def test_spectra_and_pass_rates_equal_those_of_the_events():
    results = build_results({"data": DATA})
    arguments = (results, MODEL, results.get_references("sideband")[0], "sideband", 3)
    events = DATA.select_region("sideband")
    spectra = compute_spectra(*arguments)
    pass_rates = compute_pass_rates(*arguments)
    assert (list(spectra), list(pass_rates.by_cut), len(pass_rates.edges)) == ([1, 0.1, 0.01], [0.1, 0.01], 4)
    for cut, spectrum in spectra.items():
        np.testing.assert_array_equal(
            spectrum.values(), np.histogram(events.mjj[events.tail < cut], pass_rates.edges)[0]
        )
    test = binomtest(int(spectra[0.1].values()[0]), int(spectra[1].values()[0]))
    first_bin_rate = np.array(pass_rates.by_cut[0.1])[:, 0]
    np.testing.assert_allclose(first_bin_rate, [test.statistic, *test.proportion_ci(0.682689492)])


def test_an_uncalibrated_region_has_only_the_uncut_spectrum():
    results = build_results({"data": DATA}, uncalibrated=("sideband",))
    assert list(compute_spectra(results, MODEL, results.get_references("sideband")[0], "sideband", 3)) == [1]
