import pytest

from tnad_coffea.errors import ConfigError
from tnad_coffea.simulation.process import BUNDLED_PROCESSES, Process, read_process


def test_bundled_qcd_is_background_and_the_rest_signal():
    roles = {name: read_process(name).role for name in BUNDLED_PROCESSES}
    assert {name for name, role in roles.items() if role == "background"} == {
        "qcd_central",
        "qcd_flat",
        "qcd_inclusive",
    }
    assert len(roles) == 7


def test_bundled_settings_are_those_of_the_reference_data(reference):
    for name in BUNDLED_PROCESSES:
        assert read_process(name).settings == read_process(str(reference / f"delphes/settings/{name}.cmnd")).settings


def test_comments_and_spacing_do_not_change_the_digest():
    plain = Process("x", "HardQCD:all=on\nPhaseSpace:pTHatMin=200")
    commented = Process("x", "! QCD\n/*\nTop:all = on\n*/\n hardqcd:all = on ! jets\r\n\nPhaseSpace:pTHatMin 200\n")
    assert plain.digest == commented.digest != Process("x", "HardQCD:all=on\nPhaseSpace:pTHatMin=300").digest


@pytest.mark.parametrize("card", ["! HardQCD:all = on", "HardQCD:all = off", "/*\nHardQCD:all = on\n*/"])
def test_qcd_that_is_disabled_is_not_background(card):
    assert Process("x", card).role == "signal"


def test_a_card_is_named_after_its_file(tmp_path):
    (tmp_path / "my Z'.cmnd").write_bytes("\ufeffTop:all = on\n".encode() + b"! \xb5\n")
    process = read_process(str(tmp_path / "my Z'.cmnd"))
    assert (process.name, process.settings) == ("my_Z", ["top:all=on"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "neither a file nor a bundled process.*qcd_flat"),
        (b"root\0\0", "not a Pythia card"),
        (b"Main:subrun = 1\nTop:all = on", "has subruns"),
    ],
)
def test_an_invalid_card_is_rejected(tmp_path, content, message):
    if content:
        (tmp_path / "card").write_bytes(content)
    with pytest.raises(ConfigError, match=message):
        read_process(str(tmp_path / "card"))


def test_a_url_is_rejected_without_its_credentials():
    with pytest.raises(ConfigError, match="URL") as error:
        read_process("memory://user:secret@cards/top.cmnd?token=secret")
    assert "secret" not in str(error.value)
