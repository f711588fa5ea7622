"""Run `tnad hunt` on the reference data: the central and the heavy QCD as data, and the high-mass QCD at 138 fb⁻¹.

    TNAD_REFERENCE_DATA=... python -m benchmarks.hunt_reference DIR

The runs are kept in DIR, and reused if they are there.
"""

import json
import os
import resource
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import tnad_coffea as tnad
from tnad_coffea.hunt.conversion import convert_results
from tnad_coffea.hunt.search import hunt_spectra
from tnad_coffea.hunt.settings import HuntSettings

REFERENCE = Path(os.environ["TNAD_REFERENCE_DATA"]).resolve()
GRAVITON = "g_ww_narrow_3500"
CENTRAL_LUMI = 0.139  # qcd_central's sum of weights over its cross-section
INJECTION_COUNT = 30


def run_command(*arguments):
    cpu_before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    print("\n$ tnad", *arguments, flush=True)
    subprocess.run([sys.executable, "-m", "tnad_coffea", *map(str, arguments)], check=True)
    print(f"{sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_before:.0f} s of CPU", flush=True)


def write_data_fileset(name, directory):
    """Copy a reference fileset, with its QCD as data."""
    fileset = json.loads((REFERENCE / name).read_text())
    for dataset in fileset.values():
        dataset["files"] = {str(REFERENCE / path): tree for path, tree in dataset["files"].items()}
        if dataset["metadata"]["role"] == "background":
            dataset["metadata"] = {"role": "data"}
    (directory / name).write_text(json.dumps(fileset))
    return directory / name


def inject_reach(directory):
    """Hunt in pseudo-data with the cross-section that should give 5σ."""
    run = convert_results(tnad.load_results(directory), ["search"], [0.01])
    run = replace(run, signals={GRAVITON: run.signals[GRAVITON]})
    xsec_fb = hunt_spectra(run, HuntSettings(masses=[])).reach[1].xsec_fb
    observations = []
    for seed in range(INJECTION_COUNT):
        settings = HuntSettings(masses=[], toys=0, inject=GRAVITON, inject_fb=xsec_fb, seed=seed)
        observed = hunt_spectra(run, settings).categories[1].points[0].observed
        observations.append((observed.significance, observed.xsec_fb))
    print(f"\nInjected {xsec_fb:.2f} fb under search's 1% cut, {INJECTION_COUNT} times:")
    for name, values in zip(("significance", "fitted fb"), np.transpose(observations), strict=True):
        print(f"mean {name} {values.mean():.2f} ± {values.std() / np.sqrt(INJECTION_COUNT):.2f}")


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    output_directory.mkdir(parents=True, exist_ok=True)
    runs = {
        "heavy": [write_data_fileset("test_heavy.json", output_directory), "--unblind", "--lumi", 10],
        "high_mass": [REFERENCE / "test_high_mass.json", "--lumi", 138],
        "central": [write_data_fileset("test.json", output_directory), "--unblind", "--lumi", CENTRAL_LUMI],
    }
    for run_name, run_arguments in runs.items():
        if not (output_directory / run_name / "summary.json").exists():
            run_command("run", *run_arguments, "-o", output_directory / run_name)
        run_command("hunt", output_directory / run_name)
    inject_reach(output_directory / "high_mass")
