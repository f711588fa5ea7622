"""Simulate the generic decays that the `search` recipe's prior is fitted to.

    python scripts/simulate_decays.py OUTPUT_DIRECTORY [--workers N]

Each card is a heavy resonance that decays to two equal particles, with masses drawn at random. Half have pile-up.
"""

import argparse
from pathlib import Path

import numpy as np

import tnad_coffea as tnad

CARDS_PER_TOPOLOGY = 6  # for each pile-up
EVENTS_PER_CARD = 220
HADRONIC_W_AND_Z = ["23:onMode = off", "23:onIfAny = 1 2 3 4 5", "24:onMode = off", "24:onIfAny = 1 2 3 4 5"]


def set_narrow_mass(particle, mass):
    settings = {"m0": mass, "mWidth": 0.005 * mass, "mMin": 0.95 * mass, "mMax": 1.05 * mass}
    return [*(f"{particle}:{name} = {value:.2f}" for name, value in settings.items()), f"{particle}:doForceWidth = on"]


def produce_scalar_pair(parent_mass, mass, decay):
    production = ["Higgs:useBSM = on", "HiggsBSM:gg2H2 = on", "35:onMode = off", "35:onIfMatch = 25 25"]
    return [
        *production,
        *set_narrow_mass(35, parent_mass),
        *set_narrow_mass(25, mass),
        f"25:oneChannel = 1 1 100 {decay}",
    ]


def produce_quark_pair(parent_mass, mass, decay):
    production = ["NewGaugeBoson:ffbar2gmZZprime = on", "Zprime:gmZmode = 3", "Zprime:coup2gen4 = on"]
    parent = [f"32:m0 = {parent_mass:.0f}", f"32:mMin = {0.9 * parent_mass:.0f}", "32:onMode = off", "32:onIfAny = 8"]
    return [*production, *parent, *set_narrow_mass(8, mass), f"8:oneChannel = 1 1 100 {decay}"]


def produce_dark_shower(parent_mass, meson_mass, coupling):
    shower = {"ffbar2Zv": "on", "Ngauge": 3, "nFlav": 1, "FSR": "on", "fragment": "on"} | coupling
    lines = [f"HiddenValley:{name} = {value}" for name, value in shower.items()]
    lines += [*set_narrow_mass(4900023, parent_mass), "4900023:oneChannel = 1 0.99 102 4900101 -4900101"]
    lines += ["4900023:addChannel = 0 0.01 102 2 -2", f"4900101:m0 = {meson_mass / 2:.2f}"]
    for meson in (4900111, 4900113):
        lines += [f"{meson}:m0 = {meson_mass:.2f}", f"{meson}:oneChannel = 1 1 91 2 -2"]
    return lines


def build_card(topology, mass_quantile, rng):
    """Return a card's lines. The decaying particle's mass is at `mass_quantile` of a log-uniform range."""
    lightest = {"two": 40, "two_again": 40, "three": 110, "four": 120, "five": 260, "six": 320}.get(topology, 3)
    heaviest = {"two": 400, "two_again": 250, "dark": 30, "dark_fixed": 20}.get(topology, 560)
    mass = lightest * (heaviest / lightest) ** mass_quantile
    parent_mass = np.exp(rng.uniform(np.log(max(1500, 9 * mass)), np.log(max(5000, 11 * mass))))
    top_mass = min(rng.uniform(0.32, 0.46) * mass, 220)
    match topology:
        case "two" | "two_again":
            quark = rng.choice([1, 3, 4, 5])
            return produce_scalar_pair(parent_mass, mass, f"{quark} -{quark}")
        case "three":
            return [*produce_quark_pair(parent_mass, mass, "5 24"), *set_narrow_mass(24, rng.uniform(0.3, 0.7) * mass)]
        case "four":
            boson = set_narrow_mass(24, rng.uniform(0.18, 0.44) * mass)
            return [*produce_scalar_pair(parent_mass, mass, "24 -24"), *boson]
        case "five":
            return [*produce_quark_pair(parent_mass, mass, "6 23"), *set_narrow_mass(6, 1.15 * top_mass)]
        case "six":
            return [*produce_scalar_pair(parent_mass, mass, "6 -6"), *set_narrow_mass(6, top_mass)]
        case "dark":
            scale = rng.uniform(0.3, 1) * mass
            return produce_dark_shower(parent_mass, mass, {"alphaOrder": 1, "Lambda": scale, "pTminFSR": 1.1 * scale})
    return produce_dark_shower(parent_mass, mass, {"alphaFSR": rng.uniform(0.2, 1), "pTminFSR": mass / 2})


def simulate_decays(output_directory, workers):
    rng = np.random.default_rng(0)
    for pileup in (0, 35):
        directory = output_directory / f"pileup_{pileup}"
        (directory / "inputs").mkdir(parents=True)
        paths = []
        for topology in ("two", "two_again", "three", "four", "five", "six", "dark", "dark_fixed"):
            for index in range(CARDS_PER_TOPOLOGY):
                lines = build_card(topology, (index + rng.random()) / CARDS_PER_TOPOLOGY, rng)
                paths.append(directory / "inputs" / f"{topology}_{index}.cmnd")
                paths[-1].write_text("\n".join([*lines, *HADRONIC_W_AND_Z, ""]))
        tnad.simulate_events(
            *paths, output=directory, events=EVENTS_PER_CARD, seed=900 + pileup, pileup=pileup, workers=workers
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    simulate_decays(arguments.output_directory, arguments.workers)
