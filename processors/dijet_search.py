"""The plain dijet search, with coffea's own `Runner`.

python processors/dijet_search.py datasets.json
"""

import json
import sys
from pathlib import Path

from coffea import processor
from coffea.nanoevents import NanoAODSchema

from tnad_coffea import DijetProcessor


def main(fileset: str) -> None:
    runner = processor.Runner(processor.IterativeExecutor(), schema=NanoAODSchema, chunksize=25_000, metadata_cache={})
    results = runner(json.loads(Path(fileset).read_text()), processor_instance=DijetProcessor("search", lumi=138))
    for dataset in results.datasets:
        uncut, passing = (results.passing(cut)[dataset, "search", "signal_region", :] for cut in (1, 0.01))
        print(f"{dataset}: {uncut.sum().value:.0f} events, {passing.sum().value:.0f} with tail < 1%")


if __name__ == "__main__":
    main(*sys.argv[1:])
