"""A run's tables, which the terminal and the page both show, and the number formats of all reports."""

from collections import defaultdict

from tnad_coffea.events.selection import REGIONS
from tnad_coffea.stats.cutflow import count_dropped_events, describe_step
from tnad_coffea.stats.summary import SIGNAL_EFFICIENCIES, CutSummary, DatasetSummary, RocSummary, Summary
from tnad_coffea.tables import Table

MISSING_VALUE = "–"
_FILTER_STEPS = ("lumi_mask", "triggers", "flags")  # shown if requested
_OPTIONAL_STEPS = ("unique", "mask")  # shown if they drop events
_MAX_INTERVAL_ASYMMETRY = 1.5  # the ratio of an interval's two arms, up to which it is written as ±


def format_percent(fraction: float) -> str:
    """Return `fraction` as a percentage without trailing zeros.

    >>> format_percent(0.001)
    '0.1%'
    """
    return f"{100 * fraction:g}%"


def format_number(value: float | None) -> str:
    """Return `value` to three significant digits, or as an integer from 100 upwards.

    >>> format_number(1.2345), format_number(12345.6), format_number(None)
    ('1.23', '12,346', '–')
    """
    if value is None:
        return MISSING_VALUE
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def describe_samples(summary: Summary) -> list[str]:
    """Return one sentence each on which datasets are summed as the background and as the data."""
    names_by_role = {
        role: [name for name, dataset in summary.datasets.items() if dataset.role == role]
        for role in ("background", "data")
    }
    return [f"The {role} is {' + '.join(names)}." for role, names in names_by_role.items() if names]


def build_cutflow_table(summary: Summary) -> Table:
    """Return each dataset's event count after each step, and its weighted yield after the last."""
    datasets = list(summary.datasets.values())
    steps = list(datasets[0].cutflow)
    labels = {step: describe_step(step, summary.selection) for step in steps}
    if summary.blinded:
        blinding_step = "all" if "unique" in steps else "mjj"  # format 1 has no `unique`, and blinded at `mjj`
        labels[blinding_step] += " (data: without the signal region)"
    rows = [
        [labels[step], *(_format_step_count(dataset, step) for dataset in datasets)]
        for step in steps
        if _is_step_shown(summary, step)
    ]
    role_row = ["role", *(dataset.role for dataset in datasets)]
    yield_row = ["scored, weighted", *(format_number(dataset.cutflow[steps[-1]].weighted) for dataset in datasets)]
    return Table("Cutflow", ["", *summary.datasets], [[role_row], rows, [yield_row]])


def build_efficiency_table(summary: Summary, model: str) -> Table:
    """Return each sample's efficiency in % under each cut of `model`, with 68% intervals for background and data."""
    rows: dict[tuple[str, str, str], dict[str, CutSummary]] = defaultdict(dict)
    for cut in summary.efficiencies:
        if cut.model == model and cut.tail != 1:
            column = f"score ≥ {cut.score:g}" if cut.tail is None else format_percent(cut.tail)
            rows[cut.region, cut.role, cut.sample][column] = cut
    columns = list(dict.fromkeys(column for cuts in rows.values() for column in cuts))
    groups: dict[str, list[list[str]]] = {region: [] for region in REGIONS}
    for (region, _, sample), cuts in rows.items():
        cells = [_format_efficiency(cuts.get(column)) for column in columns]
        groups[region].append([region.replace("_", " "), sample, *cells])
    title = f"{model}: efficiency in % at each nominal cut"
    return Table(title, ["region", "sample", *columns], list(groups.values()), label_column_count=2)


def build_performance_table(summary: Summary) -> Table:
    """Return each score's AUC and rejections for each signal, inclusive and at matched m_jj."""
    groups = defaultdict(list)
    for row in summary.performance:
        groups[row.signal].append([row.signal, row.model, *_format_roc(row.inclusive), *_format_roc(row.matched)])
    metrics = ["AUC", *(f"1/ε_b at {efficiency:g}" for efficiency in SIGNAL_EFFICIENCIES)]
    header = ["signal", "score", *(f"{kind}\n{metric}" for kind in ("inclusive", "matched") for metric in metrics)]
    return Table("Separation in the signal region", header, list(groups.values()), label_column_count=2)


def build_anomaly_table(summary: Summary, model: str) -> Table:
    """Return each dataset's most anomalous events under `model`, with the largest share of each one's score."""
    groups = defaultdict(list)
    for anomaly in summary.anomalies:
        if anomaly.model == model:
            numbers = [f"{anomaly.mjj:.0f}", f"{anomaly.score:.2f}", f"{anomaly.tail:.2g}"]
            largest_share = _format_largest_share(anomaly.shares)
            groups[anomaly.dataset].append([anomaly.dataset, anomaly.event, largest_share, *numbers])
    header = ["dataset", "run:lumi:event", "largest share", "m_jj [GeV]", "score", "tail"]
    return Table(f"{model}: each dataset's most anomalous events", header, list(groups.values()), label_column_count=3)


def _is_step_shown(summary: Summary, step: str) -> bool:
    if step in _OPTIONAL_STEPS:
        return any(_drops_events(dataset, step) for dataset in summary.datasets.values())
    return step not in _FILTER_STEPS or step in summary.filters


def _drops_events(dataset: DatasetSummary, step: str) -> bool:
    event_counts = {name: counts.events for name, counts in dataset.cutflow.items()}
    return count_dropped_events(event_counts)[step] > 0


def _format_step_count(dataset: DatasetSummary, step: str) -> str:
    count = f"{dataset.cutflow[step].events:,}"
    if step not in dataset.skipped_steps:
        return count
    return f"{count} (skipped in some files)" if _drops_events(dataset, step) else "skipped: not in file"


def _format_efficiency(cut: CutSummary | None) -> str:
    if cut is None or cut.efficiency is None or cut.interval is None:
        return MISSING_VALUE
    value = 100 * cut.efficiency
    low, high = (100 * bound for bound in cut.interval)
    if value == 0:
        return f"<{high:.2g}"
    decimals = 1 if high >= 3 else 2 if high >= 0.1 else 3
    text = f"{value:.{decimals}f}"
    if cut.role == "signal":
        return text
    shorter_arm, longer_arm = sorted([value - low, high - value])
    if longer_arm < _MAX_INTERVAL_ASYMMETRY * shorter_arm:
        return f"{text}±{(high - low) / 2:.{decimals}f}"
    return f"{text} [{low:.{decimals}f}, {high:.{decimals}f}]"


def _format_roc(roc: RocSummary | None) -> list[str]:
    if roc is None:
        return [MISSING_VALUE] * (1 + len(SIGNAL_EFFICIENCIES))
    rejections = [">" * point.is_lower_bound + format_number(point.rejection) for point in roc.rejections]
    return [f"{roc.auc:.3f}", *rejections]


def _format_largest_share(shares: list[dict[str, float]]) -> str:
    share, jet_number, feature = max(
        (share, jet_number, feature)
        for jet_number, jet_shares in enumerate(shares, start=1)
        for feature, share in jet_shares.items()
    )
    return f"jet {jet_number} {feature}: {share:+.2f}"
