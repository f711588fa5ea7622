"""A Delphes card, and the modules that are added to it: pile-up, PUPPI, and the analysis's own jets."""

import hashlib
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tnad_coffea.errors import ConfigError
from tnad_coffea.simulation.process import read_card_text

MAX_SOURCE_DEPTH = 10
PUPPI_INPUT_MODULES = ("ParticlePropagator", "ECal", "HCal")

MERGER = """
module PileUpMerger PileUpMerger {
  set InputArray Delphes/stableParticles
  set ZVertexSpread 0.25
  set TVertexSpread 800E-12
  set VertexDistributionFormula {exp(-(t^2/160e-12^2/2))*exp(-(z^2/0.053^2/2))}
}
set ParticlePropagator::InputArray PileUpMerger/stableParticles
"""
# The parameters are those of Delphes's CMS Phase II card.
PUPPI = """
module TrackPileUpSubtractor TnadVertexAssociation {
  add InputArray HCal/eflowTracks eflowTracks
  set VertexInputArray PileUpMerger/vertices
  set ZVertexResolution {0.0001}
}
module Merger TnadNeutrals {
  add InputArray ECal/eflowPhotons
  add InputArray HCal/eflowNeutralHadrons
  set OutputArray towers
}
module RunPUPPI TnadPuppi {
  set TrackInputArray HCal/eflowTracks
  set NeutralInputArray TnadNeutrals/towers
  set PVInputArray PileUpMerger/vertices
  set MinPuppiWeight 0.05
  set UseExp false
  set UseNoLep false
  add EtaMinBin 0.0 1.5 4.0
  add EtaMaxBin 1.5 4.0 10.0
  add PtMinBin 0.0 0.0 0.0
  add ConeSizeBin 0.2 0.2 0.2
  add RMSPtMinBin 0.1 0.5 0.5
  add RMSScaleFactorBin 1.0 1.0 1.0
  add NeutralMinEBin 0.2 0.2 0.5
  add NeutralPtSlope 0.006 0.013 0.067
  add ApplyCHS true true true
  add UseCharged true true false
  add ApplyLowPUCorr true true true
  add MetricId 5 5 5
  add CombId 0 0 0
  set OutputArray particles
  set OutputArrayTracks tracks
  set OutputArrayNeutrals neutrals
}
module RecoPuFilter TnadPileUpFilter {
  set InputArray TnadPuppi/particles
  set OutputArray particles
}
"""
JETS = """
module FastJetFinder TnadJetFinder {
  set InputArray PARTICLES
  set JetAlgorithm 6
  set ParameterR 0.8
  set JetPTMin 170
  set ComputeNsubjettiness 1
  set Beta 1.0
  set AxisMode 4
  set ComputeSoftDrop 1
  set BetaSoftDrop 0.0
  set SymmetryCutSoftDrop 0.1
  set R0SoftDrop 0.8
}
module ConstituentFilter TnadConstituents {
  add JetInputArray TnadJetFinder/jets
  add ConstituentInputArray PARTICLES particles
}
module TreeWriter TnadWriter {
  add Branch TnadConstituents/particles ParticleFlowCandidate ParticleFlowCandidate
  add Branch TnadJetFinder/jets FatJet Jet
}
"""


class _Module(NamedTuple):
    class_name: str
    body: str

    def get_setting(self, name: str) -> str | None:
        match = re.search(rf"(?m)^\s*set\s+{name}\s+(\S+)", self.body)
        return match[1] if match else None


@dataclass(frozen=True)
class DetectorCard:
    """A Delphes card without its comments, with the files that it sources inlined."""

    path: Path
    text: str

    @classmethod
    def from_file(cls, path: Path) -> DetectorCard:
        """Read a card. Raises `ConfigError` if it, or a file that it sources, cannot be read."""
        return cls(path, _read_with_sources(path, path.parent, MAX_SOURCE_DEPTH))

    @property
    def digest(self) -> str:
        """A hash that is equal for cards that differ only in comments and whitespace."""
        return hashlib.sha256(" ".join(self.text.split()).encode()).hexdigest()[:16]

    @property
    def own_pileup(self) -> float | None:
        """The mean number of pile-up collisions that the card sets; None if it simulates none."""
        merger = self._modules.get("PileUpMerger")
        return None if merger is None else float(merger.get_setting("MeanPileUp") or 10)

    def extend(self, pileup: float, library: Path | None = None) -> str:
        """Return the card that a job runs: this detector, up to its particles, and then R = 0.8 jets.

        Args:
            pileup: the mean number of additional collisions. With any, PUPPI is added unless the card has it.
            library: the file of minimum-bias events, if `pileup` is positive or the card has `own_pileup`.

        Raises:
            ConfigError: if the card clusters no jets, or lacks a module that PUPPI needs.
        """
        particles = self._find_particles()
        path = list(self._modules)
        path = path[: path.index(particles.partition("/")[0]) + 1]
        parts = [self.text]
        if pileup and not any(module.class_name == "RunPUPPI" for module in self._modules.values()):
            if missing := [name for name in PUPPI_INPUT_MODULES if name not in self._modules]:
                raise ConfigError(
                    f"{self.path} has no module {missing[0]}, which --pileup needs for PUPPI. See docs/simulation.md."
                )
            path = list(self._modules)
            path = path[: max(map(path.index, PUPPI_INPUT_MODULES)) + 1] + _list_module_names(PUPPI)
            particles = "TnadPileUpFilter/particles"
            parts.append(PUPPI)
        if pileup and self.own_pileup is None:
            path.insert(0, "PileUpMerger")
            parts.append(MERGER)
        if library:
            parts.append(f"set PileUpMerger::MeanPileUp {pileup}\nset PileUpMerger::PileUpFile {{{library}}}")
        parts.append(JETS.replace("PARTICLES", particles))
        parts.append(f"set ExecutionPath {{{' '.join(path + _list_module_names(JETS))}}}\n")
        return "\n".join(parts)

    @cached_property
    def _modules(self) -> dict[str, _Module]:
        """The modules that run, in the order of the `ExecutionPath`."""
        _, *fields = re.split(r"(?m)^\s*module\s+(\S+)\s+([^\s{]+)", self.text)
        modules = {name: _Module(kind, body) for kind, name, body in zip(*[iter(fields)] * 3, strict=True)}
        paths = re.findall(r"set\s+ExecutionPath\s*\{([^}]*)\}", self.text)
        return {name: modules[name] for name in (paths[-1].split() if paths else ()) if name in modules}

    def _find_particles(self) -> str:
        """Return the array that the card clusters its jets from, preferring PUPPI and then particle flow."""
        arrays = [
            module.get_setting("InputArray") or "Calorimeter/towers"
            for name, module in self._modules.items()
            if module.class_name == "FastJetFinder" and not name.startswith(("Gen", "Rho"))
        ]
        arrays = [array for array in arrays if array.partition("/")[0] in self._modules]
        if not arrays:
            raise ConfigError(
                f"{self.path} is not a Delphes card that clusters reconstructed jets: its ExecutionPath has no such "
                "FastJetFinder. See docs/simulation.md."
            )
        return max(arrays, key=lambda array: ("puppi" in array.lower(), "eflow" in array.lower()))


def _read_with_sources(path: Path, top_directory: Path, depth: int) -> str:
    """Delphes resolves every `source` from the directory of the top card."""
    if depth < 0:
        raise ConfigError(f"{path} sources itself, or is over {MAX_SOURCE_DEPTH} files deep. Remove the cycle.")
    text = re.sub(r"(?m)^[ \t]*#.*$", "", read_card_text(path, "Delphes"))
    return re.sub(
        r"(?m)^[ \t]*source\s+(\S+)",
        lambda match: _read_with_sources(top_directory / match[1], top_directory, depth - 1),
        text,
    )


def _list_module_names(text: str) -> list[str]:
    return re.findall(r"(?m)^module \S+ (\S+)", text)
