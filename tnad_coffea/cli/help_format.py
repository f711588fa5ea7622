"""Help without Python's type names: typer would show `<bool>` beside a flag, and `<list[str]>` beside an argument."""

from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup


class _HiddenTypes:
    def get_params(self, ctx: Any) -> Any:
        parameters = super().get_params(ctx)  # type: ignore[misc]
        for parameter in parameters:
            if isinstance(parameter, TyperArgument) or parameter.is_flag:
                parameter.display_type_rich = lambda ctx: None
        return parameters


class Command(_HiddenTypes, TyperCommand):
    """A command whose help shows only the names of its values."""


class Group(_HiddenTypes, TyperGroup):
    """The same for the top level."""
