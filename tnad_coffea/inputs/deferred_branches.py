"""Parse a TTree's branches on first use. A run needs 20 of NanoAOD's 1,500, and uproot takes a second to parse all."""

import re
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import uproot

BYTE_COUNT_SIZE = 4
NAME_OFFSET = 22  # the byte count and version of TBranch and of its base TNamed, then the ten bytes of TObject
CLASS_NAME = re.compile(rb"\xff{4}([A-Z]\w+)\0")  # ROOT's tag for a new class, then a name such as TLeafF


class DeferredBranch:
    """The name of a TBranch, and the position from which to parse the rest."""

    def __init__(self, name: str, parse: Callable[[], uproot.TBranch]) -> None:
        self.name = name
        self._parse = parse

    def member(self, name: str) -> Any:
        """Return a C++ member, as uproot's models do. A TTree asks each of its branches for `fName`."""
        return self.name if name == "fName" else self.parsed.member(name)

    @cached_property
    def parsed(self) -> uproot.TBranch:
        """The branch itself."""
        return self._parse()


class _DeferringModel(uproot.models.TBranch.Model_TBranch):
    """Replaces uproot's model of TBranch, through `uproot.open`'s `custom_classes`."""

    @classmethod
    def read(cls, chunk: Any, cursor: Any, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if context["TKey"].fName == "Runs":  # small, and read through uproot's own methods
            return super().read(chunk, cursor, context, *args, **kwargs)
        start = cursor.copy(link_refs=True)
        buffer = chunk.raw_data[cursor.index - chunk.start :]
        header = int.from_bytes(buffer[:BYTE_COUNT_SIZE])
        size = BYTE_COUNT_SIZE + (header & ~int(uproot.const.kByteCountMask))
        name = uproot.Cursor(cursor.index + NAME_OFFSET).string(chunk, context)
        known_classes = context.setdefault("tnad_known_classes", set())
        new_classes = set(CLASS_NAME.findall(buffer[:size].tobytes())) - known_classes
        known_classes |= new_classes
        # Later branches refer to these classes, and to a counter's leaf, which must be parsed before them.
        if new_classes or name.startswith("n") or not header & uproot.const.kByteCountMask:
            return super().read(chunk, cursor, context, *args, **kwargs)
        cursor.move_to(start.index + size)
        return DeferredBranch(name, partial(super().read, chunk, start, dict(context), *args, **kwargs))


def build_deferring_classes() -> dict[str, Any]:
    """Return the `custom_classes` under which a TTree lists its branches, but only `parse_branch` can read them."""
    return uproot.classes | {"TBranch": _DeferringModel}


def parse_branch(branch: DeferredBranch | uproot.TBranch) -> uproot.TBranch:
    """Return a member of a TTree's `branches` as a whole TBranch."""
    return branch.parsed if isinstance(branch, DeferredBranch) else branch
