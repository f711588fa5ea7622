"""The registry of file formats."""

from collections.abc import Sequence

from tnad_coffea.inputs.delphes import DelphesReader
from tnad_coffea.inputs.hdf5 import Hdf5Reader
from tnad_coffea.inputs.lhco import LhcoReader
from tnad_coffea.inputs.nanoaod import NanoAodReader
from tnad_coffea.inputs.parquet import ParquetReader
from tnad_coffea.inputs.reader import InputFile, Reader
from tnad_coffea.registry import Registry

FORMATS = Registry[Reader]("file format", "docs/extending.md shows how to register one.")


def register_format(name: str, reader: Reader) -> None:
    """Let every command read another file format.

    Args:
        name: the format's name. Registering it again replaces the reader.
        reader: an object with the methods `accepts_file`, `inspect_file` and `read_chunk` of `Reader`. Readers are
            asked in reverse order of registration, so yours comes before the built-in ones.
    """
    FORMATS.register(name, reader)


def find_reader(file: InputFile, readers: Sequence[Reader]) -> Reader:
    """Return the last of `readers` that accepts `file`."""
    return next(reader for reader in reversed(readers) if reader.accepts_file(file))


register_format("nanoaod", NanoAodReader())
register_format("delphes", DelphesReader())
register_format("parquet", ParquetReader())
register_format("hdf5", Hdf5Reader())
register_format("lhco", LhcoReader())
