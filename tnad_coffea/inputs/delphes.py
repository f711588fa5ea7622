"""ROOT files as Delphes writes them."""

from collections.abc import Collection, Mapping
from typing import Any

from tnad_coffea.events.delphes import TREE, read_delphes
from tnad_coffea.inputs.branches import flatten_collections
from tnad_coffea.inputs.nanoaod import compute_root_checksum, open_root_file, open_root_index
from tnad_coffea.inputs.reader import DEFAULT_TREE, FileInfo, InputFile


class DelphesReader:
    """Reads the tree `Delphes`, which holds every generated event. `Delphes/NAME` chooses the jets."""

    def accepts_file(self, file: InputFile) -> bool:
        """Return whether the fileset names that tree, or names none and the file has only that one."""
        if file.tree != DEFAULT_TREE:
            return file.tree.partition("/")[0] == TREE
        directory = open_root_index(file.path)
        return TREE in directory and DEFAULT_TREE not in directory

    def inspect_file(self, file: InputFile) -> FileInfo:
        """Return the number of entries, and the branches after conversion."""
        directory = open_root_file(file.path)
        return FileInfo(
            entry_count=directory[TREE].num_entries,
            branches=list(self.read_chunk(file, 0, 0, None)),
            is_unskimmed=True,
            checksum=compute_root_checksum(directory),
        )

    def read_chunk(self, file: InputFile, start: int, stop: int, branches: Collection[str] | None) -> Mapping[str, Any]:
        """Return entries `start` to `stop` in the layout of NanoAOD v15."""
        jets = file.tree.partition("/")[2] or None
        return flatten_collections(read_delphes(open_root_file(file.path)[TREE], start, stop, jets))
