"""The names under which encoders and scores are saved and loaded."""

from tnad_coffea.errors import ConfigError
from tnad_coffea.models.components import Encoder, NoEncoder, Score
from tnad_coffea.models.conv_encoder import ConvEncoder
from tnad_coffea.models.encoders.jet_features import JetFeatureEncoder
from tnad_coffea.models.encoders.substructure import GroomedEncoder, SubstructureEncoder
from tnad_coffea.models.paper import FidelityScore
from tnad_coffea.models.scores.external import BranchScore, FunctionScore
from tnad_coffea.models.scores.pulls import PullScore
from tnad_coffea.registry import Registry

ENCODERS = Registry[type[Encoder]]("encoder", "Call register_encoder first, as docs/extending.md shows.")
ENCODERS.register("substructure", SubstructureEncoder)
ENCODERS.register("groomed", GroomedEncoder)
ENCODERS.register("convolutional", ConvEncoder)
ENCODERS.register("jet_features", JetFeatureEncoder)
ENCODERS.register("none", NoEncoder)

SCORES = Registry[type[Score]]("score", "Call register_score first, as docs/extending.md shows.")
SCORES.register("pulls", PullScore)
SCORES.register("fidelity", FidelityScore)
SCORES.register("branch", BranchScore)
SCORES.register("function", FunctionScore)

_BUILT_IN_NAMES = frozenset([*ENCODERS, *SCORES])


def register_encoder(name: str, encoder_class: type[Encoder]) -> None:
    """Let models with this class of encoder be saved and loaded. Call this in every process that does either.

    Raises:
        ConfigError: if `name` is that of a built-in component.
    """
    _validate_custom_name(name)
    ENCODERS.register(name, encoder_class)


def register_score(name: str, score_class: type[Score]) -> None:
    """Let models with this class of score be saved and loaded, like `register_encoder`."""
    _validate_custom_name(name)
    SCORES.register(name, score_class)


def _validate_custom_name(name: str) -> None:
    if name in _BUILT_IN_NAMES:
        raise ConfigError(f"{name!r} is a built-in name, so a saved model would load as the built-in. Choose another.")
