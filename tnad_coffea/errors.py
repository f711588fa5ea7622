"""The errors that a user can cause. Each message is one line: the file, the cause and the remedy."""

from tnad_coffea.urls import redact_url


class TnadError(Exception):
    """The base of every error that bad input causes. URLs in its message lose their password and query."""

    def __init__(self, message: str = "") -> None:
        super().__init__(redact_url(message))


class InputError(TnadError):
    """An event file, or the events and jets passed in Python, cannot be used."""


class ConfigError(TnadError):
    """A fileset, a configuration file or an option is invalid."""


class UnknownComponentError(ConfigError):
    """No encoder, score, recipe or file format is registered under a name."""


class OutputError(TnadError):
    """An output cannot be written, or writing it would overwrite another file."""


class ModelFileError(TnadError):
    """A model file is missing, damaged or from a later release."""


class FitError(TnadError):
    """The events are not enough to train or calibrate on."""


class WorkerError(TnadError):
    """The workers or their scheduler were lost."""


class TnadWarning(UserWarning):
    """The base of every warning of this package."""


class UncalibratedWarning(TnadWarning):
    """Some events have a score but no tail, because the model's calibration does not cover them."""


class SkippedFileWarning(TnadWarning):
    """A bad file was excluded, as `skip_bad_files` requests."""
