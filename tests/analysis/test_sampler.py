import numpy as np
import pytest
from nano import QCD, build_collisions, read_branches, write_nanoaod

from tnad_coffea import Selection, TnadError
from tnad_coffea.analysis.sampler import Sampler, SampleRequest
from tnad_coffea.events.blinding import UNBLINDED
from tnad_coffea.execution.engine import Execution
from tnad_coffea.inputs.filesets import read_fileset


def read_masses(fileset, chunksize=None, **options):
    request = SampleRequest(lambda dijets: [dijets.mjj], UNBLINDED, **options)
    with Execution(chunksize=chunksize).start_engine() as engine:
        (sample,) = Sampler(engine, Selection()).read_samples([read_fileset(fileset)], request)
    return sample


def test_a_bounded_draw_is_uniform_and_depends_on_the_seed_alone(tmp_path):
    files = [write_nanoaod(tmp_path / f"{i}.root", read_branches(400 * i, 400 * i + 400)) for i in range(2)]
    (population,) = read_masses(files).columns
    (drawn,) = read_masses(files, max_events=200, seed=1).columns
    assert len(drawn) == 200
    np.testing.assert_array_equal(read_masses(files, max_events=200, seed=1, chunksize=70).columns[0], drawn)
    assert not np.array_equal(read_masses(files, max_events=200, seed=2).columns[0], drawn)
    indices = np.flatnonzero(np.isin(population, drawn))
    np.testing.assert_array_equal(population[indices], drawn)
    assert np.histogram(indices, 4, (0, len(population)))[0].min() > 30


def test_signals_are_never_read_and_data_is_not_mixed_with_simulation(tmp_path):
    data = write_nanoaod(tmp_path / "data.root", build_collisions(stop=30))
    fileset = {"s": {"files": ["missing.root"], "metadata": {"role": "signal"}}, "d": [data], "b": [str(QCD)]}
    assert read_masses(fileset, role="data").record.files == ("data.root",)
    with pytest.raises(TnadError, match="mix simulation and data"):
        read_masses(fileset)
    with pytest.raises(TnadError, match="none can be used"):
        read_masses({"s": fileset["s"]})


def test_a_duplicate_collision_is_sampled_once(tmp_path):
    files = [write_nanoaod(tmp_path / f"{stop}.root", build_collisions(stop=stop)) for stop in (30, 60)]
    np.testing.assert_array_equal(read_masses(files).event_ids, read_masses(files[1]).event_ids)


def test_datasets_of_one_sample_are_weighted_by_their_cross_sections(tmp_path):
    ones = {"genWeight": np.ones(50, np.float32)}
    fileset = {
        name: {
            "files": [write_nanoaod(tmp_path / f"{name}.root", read_branches(start, start + 50) | ones, 100)],
            "metadata": {"xsec": xsec},
        }
        for name, start, xsec in (("a", 0, 1), ("b", 50, 3))
    }
    assert np.unique(read_masses(fileset).weight).tolist() == [10, 30]
