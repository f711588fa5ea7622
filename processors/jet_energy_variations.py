"""m_jj under a tail cut, with jet energy variations on a systematic axis.

A variation moves m_jj, which events are selected, and so the tail. It leaves the constituents, and so the score, alone.

python processors/jet_energy_variations.py datasets.json
"""

import json
import sys
from pathlib import Path

import awkward as ak
import hist
from coffea import processor
from coffea.nanoevents import NanoAODSchema

from tnad_coffea import AnomalyScorer

SCALES = {"nominal": 1.0, "jes_up": 1.02, "jes_down": 0.98}  # stand-ins for your corrections


class Variations(processor.ProcessorABC):
    def __init__(self) -> None:
        self.scorer = AnomalyScorer("search")

    def process(self, events: ak.Array) -> dict[str, hist.Hist]:
        mjj = hist.Hist.new.StrCat(list(SCALES), name="systematic").Reg(136, 1200, 8000, name="mjj").Weight()
        for systematic, scale in SCALES.items():
            jets = events.FatJet
            jets["pt"], jets["mass"] = jets.pt * scale, jets.mass * scale  # events.FatJet stays as it was
            out = self.scorer(events, jets=jets)
            keep = ak.fill_none((out.delta_eta <= 1.4) & (out.tail < 0.1), False)
            mjj.fill(systematic, ak.drop_none(out.mjj[keep]), weight=events.genWeight[keep])
        return {events.metadata["dataset"]: mjj}

    def postprocess(self, accumulator: dict[str, hist.Hist]) -> dict[str, hist.Hist]:
        return accumulator


def main(fileset: str) -> None:
    runner = processor.Runner(processor.IterativeExecutor(), schema=NanoAODSchema, chunksize=25_000, metadata_cache={})
    for dataset, mjj in runner(json.loads(Path(fileset).read_text()), processor_instance=Variations()).items():
        means = (mjj[name, :].values() @ mjj.axes["mjj"].centers / mjj[name, :].values().sum() for name in SCALES)
        print(f"{dataset}: mean m_jj", *(f"{name} {mean:.0f}" for name, mean in zip(SCALES, means, strict=True)))


if __name__ == "__main__":
    main(*sys.argv[1:])
