"""Write histograms.root. docs/formats.md lists what it holds."""

import json
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import uproot

from tnad_coffea.events.selection import REGIONS
from tnad_coffea.names import make_safe_names
from tnad_coffea.results.run import Hist, Results

FORMAT_VERSION = 2


def write_histograms(results: Results, path: Path) -> None:
    """Write the histograms that ROOT can represent, one for each dataset, model and region that is not blinded."""
    datasets = dict(zip(results.datasets, make_safe_names(results.datasets), strict=True))
    models = dict(zip(results.models, make_safe_names(results.models), strict=True))
    index = {"format_version": FORMAT_VERSION, "datasets": datasets, "models": models}
    contents: dict[str, Hist | str] = {"index": json.dumps(index)}
    for dataset, dataset_key in datasets.items():
        contents[f"cutflow/{dataset_key}"] = results.cutflow[{"dataset": dataset}]
        contents[f"cutflow_counts/{dataset_key}"] = results.cutflow_counts[{"dataset": dataset}]
    for model, region in product(models, REGIONS):
        visible = [name for name, info in results.datasets.items() if not results.is_hidden(info.role, region)]
        for (name, histogram), dataset in product(_iter_model_histograms(results, model, region), visible):
            contents[f"models/{models[model]}/{region}/{datasets[dataset]}/{name}"] = histogram[{"dataset": dataset}]
    with path.open("w+b") as stream, uproot.recreate(stream) as file:
        file.update(contents)


def _iter_model_histograms(results: Results, model: str, region: str) -> Iterator[tuple[str, Hist]]:
    model_results = results.models[model]
    region_bin = {"region": region}
    model_and_region_bins = {"model": model, "region": region}
    yield "mjj", results.passing(1)[model_and_region_bins]
    if region not in model_results.uncalibrated:
        yield "tail_vs_mjj", results.mjj[model_and_region_bins]
        yield "tail_vs_mjj_counts", results.mjj_counts[model_and_region_bins]
        for cut in results.cuts[1:]:
            yield f"mjj_tail_below_{cut}", results.passing(cut)[model_and_region_bins]
    for cut in model_results.score_thresholds:
        yield f"mjj_score_above_{cut}", results.get_above_score(model, cut)[region_bin]
    yield "score", model_results.score[region_bin]
    for name, histogram in model_results.latents.items():
        yield f"latent_{name}", histogram[region_bin]
