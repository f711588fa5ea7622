"""The model file: safetensors, with a JSON header. Loading one never runs code. docs/formats.md describes it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
import pydantic

from tnad_coffea.errors import ConfigError, ModelFileError, UnknownComponentError
from tnad_coffea.models.calibration import Calibration, TailCurves
from tnad_coffea.models.components import Component, Score
from tnad_coffea.models.functions import find_registered_name
from tnad_coffea.models.header import FORMAT_VERSION, CalibrationHeader, ComponentHeader, Header, parse_header
from tnad_coffea.models.model import LATENT_RECIPE, Model, wrap_score
from tnad_coffea.models.registries import ENCODERS, SCORES
from tnad_coffea.models.serialisation import Arrays, flatten_pytree, read_arrays, read_metadata, save_pytree
from tnad_coffea.settings import format_validation_error

BUNDLED = ("search", "paper")
DEFAULT_MODEL = "search"
BRANCH_PREFIX = "branch:"
METADATA_KEY = "tnad_coffea"
_MALFORMED_CONTENT = (OSError, ValueError, KeyError, TypeError, AttributeError)


def save_model(model: Model, path: str | Path) -> None:
    """Write `model` to `path`, atomically. The same model always gives the same bytes.

    Raises:
        ConfigError: if `path` exists and is not a model file, or a component could not be loaded again.
        UnknownComponentError: if the model's encoder, score or function is not registered.
    """
    path = Path(path).expanduser()
    validate_model_output(path)
    calibration = model.calibration
    header = Header(
        recipe=model.recipe,
        encoder=_describe_component(model.encoder, ENCODERS, "encoder"),
        score=_describe_component(model.scoring, SCORES, "score"),
        calibration=CalibrationHeader(
            score_scale=calibration.scale,
            regions=tuple(calibration.curves),
            coverage=dict(calibration.coverage),
            on_data=calibration.on_data,
            folds=calibration.folds,
            fold_scheme=calibration.fold_scheme,
            protections=calibration.unblinded_protections,
        ),
        selection=model.selection,
        provenance=model.provenance,
    ).model_dump(mode="json")
    curves = {region: list(map(asdict, folds)) for region, folds in calibration.curves.items()}
    tree = {"encoder": model.encoder, "scoring": model.scoring, "calibration": curves}
    checksum = _compute_checksum(header, flatten_pytree(tree))
    save_pytree(path, tree, {METADATA_KEY: json.dumps(header | {"sha256": checksum})})


def validate_model_output(path: str | Path) -> None:
    """Raise `ConfigError` if saving a model to `path` would overwrite something that is not a model file."""
    path = Path(path).expanduser()
    try:
        is_replaceable = not path.exists() or (path.is_file() and METADATA_KEY in read_metadata(path))
    except OSError, ValueError:
        is_replaceable = False
    if not is_replaceable:
        raise ConfigError(f"{path} exists and is not a model file. Choose another path, or remove it.")


def load_model(source: str | Path | Model) -> Model:
    """Return a model that can score events.

    Args:
        source: "search" or "paper"; the path of a model file; "branch:NAME" for `wrap_score("NAME")`; or a model,
            which is returned as it is.

    Raises:
        ModelFileError: if the file is missing, damaged, from a later release, or was trained on latents.
        UnknownComponentError: if it names an encoder, a score or a function that is not registered.
    """
    if isinstance(source, Model):
        return source
    if str(source).startswith(BRANCH_PREFIX):
        return wrap_score(str(source).removeprefix(BRANCH_PREFIX))
    model = _read_model(source)
    if model.recipe == LATENT_RECIPE and not model.encoder.names and model.branches == ():
        raise ModelFileError(
            f"{source}: this model was trained on latents, so it has no encoder and cannot score events. "
            "Score latents with tnad_coffea.models.file.load_scoring, or train on constituents."
        )
    return model


def load_scoring(source: str | Path) -> Score:
    """Return the part of any model, even one trained on latents, that takes latents (events, 2, l) to scores."""
    return _read_model(source).scoring


def _describe_component(component: Component, registry: Mapping[str, Any], kind: str) -> ComponentHeader:
    """Return its entry in the header, after checking that loading would rebuild it."""
    component_class = type(component)
    name = find_registered_name(registry, component_class, kind)
    try:
        config = json.loads(json.dumps(component.get_config()))
        arrays = flatten_pytree(component)
        if any(array.dtype.kind in "OUS" for array in arrays.values()):
            raise TypeError("a field that is not an array must be static")
        structures = {jax.tree.structure(tree) for tree in (component, component_class.from_config(config, arrays))}
        if len(structures) > 1:
            raise ValueError("from_config returns other settings")
    except (*_MALFORMED_CONTENT, pydantic.PydanticUserError) as error:
        raise ConfigError(
            f"The {kind} {component_class.__name__} could not be loaded again ({str(error).splitlines()[0]}). "
            "Override get_config and from_config, as docs/extending.md describes."
        ) from error
    return ComponentHeader(name=name, config=config)


def _read_model(source: str | Path) -> Model:
    path = Path(__file__).parents[1] / "data" / f"{source}.tnad" if source in BUNDLED else Path(source).expanduser()
    if not path.is_file():
        raise ModelFileError(f"{path}: no such model file. Give a file from `tnad train`, or {' or '.join(BUNDLED)}.")
    try:
        return _build_model(*_read_verified_content(path))
    except UnknownComponentError as error:
        raise UnknownComponentError(f"{path}: {error}") from error
    except _MALFORMED_CONTENT as error:
        cause = format_validation_error(error) if isinstance(error, pydantic.ValidationError) else str(error)
        raise ModelFileError(
            f"{path} is damaged or is not a model file ({cause}). Copy it again, or remake it with `tnad train`."
        ) from error


def _read_verified_content(path: Path) -> tuple[Header, Arrays]:
    metadata = read_metadata(path)
    if METADATA_KEY not in metadata:
        raise ValueError(f"it has no {METADATA_KEY} header")
    stored = json.loads(metadata[METADATA_KEY])
    if stored["format_version"] > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} is in model format {stored['format_version']}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade tnad_coffea."
        )
    arrays = read_arrays(path)
    if stored.pop("sha256") != _compute_checksum(stored, arrays):
        raise ValueError("its checksum does not match")
    return parse_header(stored), arrays


def _build_model(header: Header, arrays: Arrays) -> Model:
    def select_arrays(prefix: str) -> Arrays:
        return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

    encoder = ENCODERS[header.encoder.name].from_config(header.encoder.config, select_arrays("encoder."))
    scoring = SCORES[header.score.name].from_config(header.score.config, select_arrays("scoring."))
    stored = header.calibration
    curves = {
        region: tuple(TailCurves(**select_arrays(f"calibration.{region}.{fold}.")) for fold in range(stored.folds))
        for region in stored.regions
    }
    calibration = Calibration(
        stored.score_scale, curves, stored.coverage, stored.on_data, stored.fold_scheme, stored.protections
    )
    return Model(header.recipe, encoder, scoring, calibration, header.selection, header.provenance)


def _compute_checksum(header: Mapping[str, Any], arrays: Arrays) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype}{array.shape}".encode() + array.tobytes())
    return digest.hexdigest()
