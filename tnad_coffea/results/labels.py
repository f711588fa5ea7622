"""Figure labels, which name no experiment unless the user gives one."""

from pydantic import Field

from tnad_coffea.settings import Settings


class Labels(Settings):
    """The text above every figure.

    >>> Labels(experiment="CMS", status="Private work", energy=13.6).energy
    13.6
    """

    experiment: str = ""
    """In bold, such as "CMS". Empty by default."""
    status: str = ""
    """In italics after the experiment, such as "Private work"."""
    energy: float | None = Field(default=None, ge=1, le=200)
    """√s in TeV. Files do not record it, so it is shown only if given. The hunt's fit uses it too."""
