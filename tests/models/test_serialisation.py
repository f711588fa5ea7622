import jax
import numpy as np
import pytest

from tnad_coffea.models.serialisation import load_pytree, save_pytree

TREE = {"layers": (np.arange(6.0, dtype=np.float32).reshape(2, 3).T, np.ones(2, np.int32)), "gain": np.float32(3)}


def test_a_pytree_and_its_metadata_round_trip(tmp_path):
    save_pytree(tmp_path / "tree", TREE, {"note": "χ"})
    loaded, metadata = load_pytree(tmp_path / "tree", jax.eval_shape(lambda: TREE))
    jax.tree.map(lambda found, expected: np.testing.assert_array_equal(found, expected, strict=True), loaded, TREE)
    assert metadata == {"note": "χ"}


@pytest.mark.parametrize("stored", [{"gain": np.ones(3)}, {"offset": np.ones(2)}, {"gain": np.array([1, np.nan])}])
def test_a_missing_misshapen_or_non_finite_array_is_refused(tmp_path, stored):
    save_pytree(tmp_path / "tree", stored, {})
    with pytest.raises(ValueError, match=r"gain is not a finite array of shape \(2,\)"):
        load_pytree(tmp_path / "tree", {"gain": np.zeros(2)})


def test_a_missing_or_damaged_file_raises_a_builtin_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        load_pytree(tmp_path / "tree", TREE)
    (tmp_path / "tree").write_text("not safetensors")
    with pytest.raises(ValueError, match="header"):
        load_pytree(tmp_path / "tree", TREE)
