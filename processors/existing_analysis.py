"""An analysis that already exists, with the score added in three lines.

python processors/existing_analysis.py datasets.json
"""

import json
import sys
from pathlib import Path

import awkward as ak
import hist
from coffea import processor
from coffea.nanoevents import NanoAODSchema

from tnad_coffea import AnomalyScorer


class JetMassAnalysis(processor.ProcessorABC):
    def __init__(self) -> None:
        self.scorer = AnomalyScorer("search")  # 1

    def process(self, events: ak.Array) -> dict[str, hist.Hist]:
        events = events[ak.sum(events.FatJet.pt > 400, axis=1) >= 2]
        out = self.scorer(events)  # 2
        anomalous = ak.fill_none(out.tail < 0.1, False)  # 3
        mass = hist.Hist.new.Bool(name="anomalous").Reg(50, 0, 500, name="mass").Weight()
        mass.fill(anomalous, events.FatJet.msoftdrop[:, 0], weight=events.genWeight)
        return {events.metadata["dataset"]: mass}

    def postprocess(self, accumulator: dict[str, hist.Hist]) -> dict[str, hist.Hist]:
        return accumulator


def main(fileset: str) -> None:
    runner = processor.Runner(processor.IterativeExecutor(), schema=NanoAODSchema, chunksize=25_000, metadata_cache={})
    for dataset, mass in runner(json.loads(Path(fileset).read_text()), processor_instance=JetMassAnalysis()).items():
        print(f"{dataset}: {mass[True, sum].value / mass[sum, sum].value:.1%} anomalous")


if __name__ == "__main__":
    main(*sys.argv[1:])
