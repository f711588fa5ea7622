"""The dijet search on a dask cluster, with your own cuts and weights.

python processors/dask_cluster.py datasets.json [SCHEDULER]
"""

import sys
from typing import Any

import awkward as ak
from distributed import Client

from tnad_coffea import DijetProcessor, run


class MySearch(DijetProcessor):
    def process(self, events: ak.Array) -> Any:
        few_jets = ak.num(events.FatJet) <= 3
        weight = events.puWeight if "puWeight" in events.fields else None
        return super().process(events, mask=few_jets, weight=weight)


def main(fileset: str, scheduler: str | None = None) -> None:
    # Any distributed.Client will do, such as Client(HTCondorCluster(...)).
    with Client(scheduler) if scheduler else Client(n_workers=2, threads_per_worker=1) as client:
        results = run(fileset, MySearch("search", lumi=138), client=client)
    for dataset in results.datasets:
        print(f"{dataset}: {results.passing(0.01)[dataset, 'search', 'signal_region', sum].value:.0f} with tail < 1%")


if __name__ == "__main__":
    main(*sys.argv[1:])
