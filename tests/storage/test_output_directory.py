"""An output directory holds one run, whole, and no command destroys a file that it did not write."""

import errno
from pathlib import Path

import pytest
from nano import build_collisions, read_branches, write_nanoaod

from tnad_coffea import TnadError, calibrate, load_model, load_results, run, save_model, train, write_report
from tnad_coffea.atomic_write import list_files
from tnad_coffea.storage.output_directory import OutputDirectory, SourceRun, lock_directory, render_outputs

pytestmark = pytest.mark.usefixtures("no_figures")
RELEASED = Path(__file__).parents[1] / "released" / "format_1"


def read_files(directory):
    return {path: path.read_bytes() for path in list_files(directory)}


def write_hunt(directory, blinding, source_run):
    with render_outputs(directory) as rendered_directory:
        for name in ("hunt.json", "hunt.html"):
            (rendered_directory / name).write_text("{}")
        OutputDirectory(directory, "hunt").replace_derived_files(rendered_directory, blinding, source_run)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_nanoaod(tmp_path_factory.mktemp("data") / "data.root", build_collisions(stop=60))


@pytest.fixture(scope="module")
def blinded(data):
    return run(data, "search")


@pytest.fixture(scope="module")
def unblinded(data):
    return run(data, "search", unblind=True)


@pytest.mark.parametrize("name", ["summary.json", "histograms.root", "report.html", "results.zip"])
@pytest.mark.parametrize("has_earlier_run", [False, True])
def test_a_file_of_the_users_is_never_replaced(tmp_path, blinded, name, has_earlier_run):
    if has_earlier_run:
        write_report(blinded, tmp_path)
    (tmp_path / name).write_text("the user's")
    expected = read_files(tmp_path)
    with pytest.raises(TnadError, match=name):
        write_report(blinded, tmp_path)
    assert read_files(tmp_path) == expected


def test_an_input_in_the_output_directory_is_refused_before_it_is_read(tmp_path):
    path = write_nanoaod(tmp_path / "histograms.root", read_branches(stop=5))
    expected = read_files(tmp_path)
    with pytest.raises(TnadError, match="was not written by tnad run"):
        run(path, "search", output=tmp_path, on_progress=pytest.fail)
    assert read_files(tmp_path) == expected


def test_a_model_replaces_neither_its_input_nor_another_kind_of_file(tmp_path, data):
    save_model(load_model("search"), model_path := tmp_path / "model.tnad")
    (notes_path := tmp_path / "notes.txt").write_text("the user's")
    expected = read_files(tmp_path)
    with pytest.raises(TnadError, match="is the model that is being calibrated"):
        calibrate(model_path, data, output=model_path)
    for output in (notes_path, data, tmp_path):
        with pytest.raises(TnadError, match=Path(output).name):
            train(data, output=output, on_progress=pytest.fail)
    assert read_files(tmp_path) == expected


def test_a_run_of_format_1_is_replaced(tmp_path, blinded):
    for name in ("summary.json", "histograms.root"):
        (RELEASED / name).copy_into(tmp_path)
    write_report(blinded, tmp_path)
    assert load_results(tmp_path).blinded


@pytest.mark.parametrize("hunt_name", ["hunt", "other/injected", "."])
def test_a_new_run_removes_the_old_runs_hunts(tmp_path, blinded, unblinded, hunt_name):
    write_report(unblinded, tmp_path)
    write_hunt(tmp_path / hunt_name, "unblinded", SourceRun.from_directory(tmp_path))
    (tmp_path / hunt_name / "notes.txt").touch()
    write_report(blinded, tmp_path)
    assert not list(tmp_path.rglob("*hunt.*"))
    assert (tmp_path / hunt_name / "notes.txt").exists()


def test_blinded_and_unblinded_outputs_never_share_a_directory(tmp_path, blinded, unblinded):
    write_report(blinded, tmp_path / "a")
    with pytest.raises(TnadError, match="marked as blinded"):
        write_report(unblinded, tmp_path / "a" / "nested")
    with pytest.raises(TnadError, match="marked as blinded"):
        write_hunt(tmp_path / "a" / "hunt", "unblinded", None)
    write_report(unblinded, tmp_path / "b" / "nested")
    with pytest.raises(TnadError, match="holds an unblinded tnad run"):
        write_report(blinded, tmp_path / "b")


def test_a_hunt_of_a_replaced_run_is_not_stored_in_it(tmp_path, blinded, unblinded):
    write_report(blinded, tmp_path)
    source_run = SourceRun.from_directory(tmp_path)
    write_report(unblinded, tmp_path)
    with pytest.raises(TnadError, match="was replaced meanwhile"):
        write_hunt(tmp_path / "hunt", "blinded", source_run)


@pytest.mark.parametrize("is_blinded_first", [False, True])
def test_an_interrupted_unblinded_run_leaves_nothing_in_a_blinded_directory(
    tmp_path, data, blinded, monkeypatch, is_blinded_first
):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    output = tmp_path / "output"
    write_report(blinded, tmp_path / "clean")
    if is_blinded_first:
        write_report(blinded, output)
    with monkeypatch.context() as patch:
        patch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache")
        patch.setattr("tnad_coffea.report.run.page.write_report_page", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            run(data, "search", unblind=True, output=output)
    assert list(tmp_path.rglob("*.tnad-checkpoint"))
    if not is_blinded_first:
        write_report(blinded, output)
    assert [path.name for path in list_files(output)] == [path.name for path in list_files(tmp_path / "clean")]


def test_a_second_run_at_the_same_time_is_refused(tmp_path, blinded, monkeypatch):
    monkeypatch.setattr("tnad_coffea.storage.output_directory.LOCK_TIMEOUT_SECONDS", 0.01)
    with lock_directory(tmp_path), pytest.raises(TnadError, match="Another tnad command is writing"):
        write_report(blinded, tmp_path)


@pytest.mark.parametrize("target", ["shutil.copytree", "tnad_coffea.storage.results_directory.write_archive"])
def test_a_failed_write_names_the_output_and_keeps_the_old_run(tmp_path, blinded, unblinded, monkeypatch, target):
    def raise_error(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device", "/temporary/file")

    write_report(blinded, tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(target, raise_error)
        with pytest.raises(TnadError, match=rf"Cannot write {tmp_path} \(No space left on device\)"):
            write_report(unblinded, tmp_path)
    assert load_results(tmp_path).blinded
    write_report(unblinded, tmp_path)
    assert not load_results(tmp_path).blinded
