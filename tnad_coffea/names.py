"""Names for files and ROOT directories, derived from names that users chose."""

import re
from collections.abc import Iterable

MAX_NAME_LENGTH = 200


def make_safe_names(names: Iterable[str]) -> list[str]:
    """Return each name in letters, digits and `_.-`, numbered where it would collide on any file system.

    >>> make_safe_names(["/QCD/Run3/NANOAODSIM", "a b", "A_b"])
    ['QCD_Run3_NANOAODSIM', 'a_b', 'A_b_2']
    """
    safe_names: dict[str, str] = {}
    for name in names:
        stem = re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII)
        stem = stem.strip("_.")[:MAX_NAME_LENGTH] or "unnamed"
        candidate = stem
        suffix = 1
        while candidate.lower() in safe_names:
            suffix += 1
            candidate = f"{stem}_{suffix}"
        safe_names[candidate.lower()] = candidate
    return list(safe_names.values())
