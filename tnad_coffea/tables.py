"""Tables of text cells, rendered for a terminal, a page or a notebook. Cells are never interpreted as markup."""

import io
from dataclasses import dataclass
from functools import cache

import jinja2
import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

_HTML_TEMPLATE = """\
{%- macro align(index) %}text-align: {{ "right" if index > table.label_column_count else "left" }}{% endmacro -%}
<table>
<caption>{{ table.title }}</caption>
<thead><tr>{% for name in table.header %}<th style="{{ align(loop.index) }}">{{ name }}</th>{% endfor %}</tr></thead>
{%- for group in table.groups %}
<tbody>{% for row in group %}
<tr>{% for cell in row %}<td style="{{ align(loop.index) }}">{{ cell }}</td>{% endfor %}</tr>
{%- endfor %}</tbody>
{%- endfor %}
</table>"""
_UNLIMITED_WIDTH = 10_000  # a narrow terminal may wrap a line, but no digit is ever truncated
_MAX_REPR_ROWS = 20


@dataclass(frozen=True)
class Table:
    """A titled table of strings.

    >>> print(Table("Yields", ["dataset", "events"], [[["qcd", "12"]]]).to_html().splitlines()[1])
    <caption>Yields</caption>
    """

    title: str
    header: list[str]
    groups: list[list[list[str]]]
    """Rows, in groups that are separated by a rule."""
    label_column_count: int = 1
    """How many leading columns are left-aligned text. The others are right-aligned numbers."""

    def to_html(self) -> str:
        """Return a `<table>` element, with every cell escaped."""
        return _compile_template().render(table=self)

    def to_text(self) -> str:
        """Return the table as aligned lines of plain text."""
        table = rich.table.Table(
            title=Text(self.title), title_justify="left", box=rich.box.HORIZONTALS, padding=(0, 1, 0, 0)
        )
        table.min_width = len(self.title)
        for index, name in enumerate(self.header):
            table.add_column(Text(name), justify="left" if index < self.label_column_count else "right")
        for group in self.groups:
            for row in group:
                table.add_row(*map(Text, row), end_section=row is group[-1])
        stream = io.StringIO()
        Console(file=stream, width=_UNLIMITED_WIDTH, color_system=None, force_jupyter=False).print(table)
        return "\n".join(line.rstrip() for line in stream.getvalue().splitlines())

    def truncate_rows(self, max_rows: int) -> Table:
        """Return the table with at most `max_rows` rows, followed by a count of the others."""
        rows = [row for group in self.groups for row in group]
        if len(rows) <= max_rows:
            return self
        remainder = [f"… {len(rows) - max_rows} more", *[""] * (len(self.header) - 1)]
        return Table(self.title, self.header, [[*rows[:max_rows], remainder]], self.label_column_count)


class TabularDisplay:
    """A mixin that prints an object as one short table, in a terminal and in a notebook.

    A dataclass that uses it needs `repr=False`, and a pydantic model must list it before `BaseModel`.
    """

    def to_table(self) -> Table:
        """Return the table that summarises this object."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.to_table().truncate_rows(_MAX_REPR_ROWS).to_text()

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return self.to_table().truncate_rows(_MAX_REPR_ROWS).to_html()


@cache
def _compile_template() -> jinja2.Template:
    return jinja2.Environment(autoescape=True).from_string(_HTML_TEMPLATE)
