"""A run's summary as plain text."""

from tnad_coffea.report.tables import build_efficiency_table, build_performance_table, describe_samples
from tnad_coffea.stats.summary import Summary


def format_run_summary(summary: Summary) -> str:
    """Return a run's efficiency and separation tables as plain text, without `summary.warnings`."""
    tables = [build_efficiency_table(summary, model) for model in summary.recipes]
    tables.append(build_performance_table(summary))
    paragraphs = describe_samples(summary)
    paragraphs += [table.to_text() for table in tables if any(table.groups)]
    if summary.blinded:
        paragraphs.append("The signal region of collision data is blinded. --unblind shows it.")
    return "\n".join(paragraphs)
