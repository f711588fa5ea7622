"""The base class of every group of settings, and how one is read from a TOML file."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

import pydantic

from tnad_coffea.errors import ConfigError

MIN_LUMI = 1e-6
MAX_LUMI = 1e5  # fb⁻¹: thirty times the High-Luminosity LHC's

Luminosity = Annotated[float, pydantic.Field(ge=MIN_LUMI, le=MAX_LUMI)]
SortedUnique = pydantic.AfterValidator(lambda values: tuple(sorted(set(values))))
"""For a list of values whose order and repetitions have no meaning."""


class Settings(pydantic.BaseModel):
    """Frozen and validated once. A misspelt key is an error, never a silent default."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def format_validation_error(error: pydantic.ValidationError) -> str:
    """Return the first problem of a validation error in one line, after the key that it concerns."""
    problem = error.errors()[0]
    message = problem["msg"].removeprefix("Value error, ")
    message = message.replace("Extra inputs are not permitted", "no such setting")
    if problem["type"] == "literal_error":
        message += f", not {problem['input']!r}"
    location = ".".join(map(str, problem["loc"])) or "top level"
    return f"{location}: {message}"


def read_settings[S: Settings](
    settings_type: type[S],
    path: Path | None,
    /,
    defaults: dict[str, Any] | None = None,
    docs_page: str = "docs/configuration.md",
    **options: Any,
) -> S:
    """Return validated settings.

    Args:
        settings_type: the class to build.
        path: a TOML file, whose values override `defaults`.
        defaults: values that override those of the class.
        docs_page: the page that an error message refers to.
        options: values that override the file's, unless they are None.

    Raises:
        ConfigError: if the file cannot be read, or a value is invalid.
    """
    try:
        file_values = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path else {}
    except OSError as error:
        raise ConfigError(f"{path}: cannot read the configuration ({error.strerror}). Check the path.") from error
    except ValueError as error:
        raise ConfigError(f"{path} is not valid TOML in UTF-8 ({error}). See {docs_page}.") from error
    values = _merge_tables(_merge_tables(defaults or {}, file_values), options)
    try:
        return settings_type.model_validate(values, context={"directory": path.parent} if path else None)
    except pydantic.ValidationError as error:
        source = f"{path} or an option" if path else "An option"
        raise ConfigError(f"{source} is invalid ({format_validation_error(error)}). See {docs_page}.") from None


def _merge_tables(base: Any, overrides: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(overrides, dict)):
        return overrides
    merged = {key: _merge_tables(base.get(key, {}), value) for key, value in overrides.items() if value is not None}
    return base | merged
