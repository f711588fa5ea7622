"""Validate the names that a user passes to a figure's function."""

from collections.abc import Collection

from tnad_coffea.errors import ConfigError


def resolve_choice[T](parameter: str, value: T | None, choices: Collection[T]) -> T:
    """Return `value`, or the first of `choices` if it is None.

    Raises:
        ConfigError: if `value` is not among `choices`, or there are none.
    """
    if not choices:
        raise ConfigError(f"These results have no {parameter} for this figure. See docs/notebooks.md.")
    if value is None:
        return next(iter(choices))
    if value not in choices:
        alternatives = ", ".join(map(repr, choices))
        raise ConfigError(f"{parameter}={value!r} is not in these results. Give one of {alternatives}.")
    return value
