"""What the trainer needs to train a bolt model: any of its three networks, on simulated scans and a user's own."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from numpy.random import Generator
from pydantic import Field
from torch import Tensor, nn

from boltsight.bolts.classify.identify import IdentifySettings
from boltsight.bolts.propose.search import SearchSettings
from boltsight.bolts.segment.crops import PAPERS_POINTS, Preprocessing
from boltsight.errors import InputError
from boltsight.fasteners import KINDS
from boltsight.inference import shipped_model
from boltsight_training.bolts.corpus import Arrays, Corpus
from boltsight_training.bolts.marked import NONE
from boltsight_training.bolts.networks.identify import IdentifyNetwork
from boltsight_training.bolts.networks.search import SearchNetwork
from boltsight_training.bolts.networks.segment import BoltNetwork, PointNet
from boltsight_training.bolts.simulated import simulate, simulate_hard, simulate_rare
from boltsight_training.bolts.stages.identify import IdentifyStage
from boltsight_training.bolts.stages.search import SearchStage
from boltsight_training.bolts.stages.segment import SegmentStage
from boltsight_training.bolts.stages.stage import Stage, stack
from boltsight_training.recipe import Recipe, Section

StageName = Literal["search", "identify", "segment"]
KindName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,31}$")]
Drawer = Callable[[Generator], Arrays]

# In crops of points: how much is drawn for a validation at most, and how much of it is run at once.
_VALIDATION, _VALIDATION_BATCH = 600, 16


class NetworkSection(Section):
    architecture: Literal["levels", "pointnet"] = "levels"
    #: The segmentation network's features for each point, at its first level.
    width: int = Field(24, ge=4, multiple_of=2)
    #: How many points it sees of a fastener. Each of its levels has a quarter as many as the one before.
    points: int = Field(PAPERS_POINTS, ge=256, le=8192, multiple_of=64)
    attention: bool = True
    filter: Literal["awgf", "guided", "none"] = "awgf"
    sampler: Literal["ffps_kp", "fps"] = "ffps_kp"
    #: What is added to the identifying network's logit; and what more, where a frame has a sure one of the same make.
    prior: float = 0.0
    kin: float = Field(0.0, ge=0)

    def preprocessing(self) -> Preprocessing:
        if self.architecture == "pointnet":
            return Preprocessing(self.points, centers=(), radii=(), filter=self.filter, sampler=self.sampler)
        centers = self.points // 4, self.points // 16, self.points // 64
        return Preprocessing(self.points, centers, filter=self.filter, sampler=self.sampler)

    def segmenter(self, judged: int = 0, raw: bool = False) -> nn.Module:
        if self.architecture == "pointnet":
            return PointNet(self.width, judged, raw)
        return BoltNetwork(self.width, self.preprocessing().radii, self.attention, judged, raw)


class DataSection(Section):
    #: The networks that learn. The others keep the weights that they start with.
    stages: list[StageName] = Field(["search", "identify", "segment"], min_length=1)
    #: A folder of labelled scans, their units, and the share of them that is kept for validation.
    path: Path | None = None
    units: Literal["mm", "m"] | None = None
    validation_share: float = Field(0.2, gt=0, lt=1)
    #: The label that marks each named kind in those scans. Label 0 is a fastener of any kind.
    kinds: dict[KindName, Annotated[int, Field(ge=2, le=31)]] = Field(default_factory=dict)
    #: How many scans to simulate, from which one on, and their cache. With `path`, they fill half of each batch.
    simulated_scans: int = Field(0, ge=0)
    first_scan: int = Field(0, ge=0)
    #: How many hard scans to simulate besides: under smoothing cameras, among tiles and bosses, on narrow seats.
    hard_scans: int = Field(0, ge=0)
    #: How many scans to simulate of what the others seldom show: a stereo camera's noise, and bare prisms as heads.
    rare_scans: int = Field(0, ge=0)
    #: A folder of real scans without a fastener, in `units`, and how many training scans to make of them.
    backgrounds: Path | None = None
    background_scans: int = Field(2400, gt=0)
    #: How many scans of each sort to make for validation, where there is no `path`.
    validation_scans: int = Field(160, gt=0)
    #: The folder for simulated scans and their crops. Each scan takes about 1.3 MB.
    cache: Path = Path("runs/crops")
    #: The ONNX model whose mistakes are mined: `shipped`, a file, or `none`.
    miner: str = "shipped"

    def miner_path(self) -> Path | None:
        return {"shipped": shipped_model("bolts"), "none": None}.get(self.miner, Path(self.miner))

    def corpora(self, seed: int) -> tuple[list[Corpus], list[Corpus]]:
        """The scans that are made for training, and those for validation. No two rows of scans share a seed."""
        training = []
        validation = [Corpus(self.cache, (1,), self.validation_scans)]
        if self.simulated_scans:
            training.append(Corpus(self.cache, (0, seed), self.simulated_scans, self.first_scan))
        if self.hard_scans:
            training.append(Corpus(self.cache, (5, seed), self.hard_scans, self.first_scan, simulate_hard))
            validation.append(Corpus(self.cache, (6,), self.validation_scans, source=simulate_hard))
        if self.rare_scans:
            training.append(Corpus(self.cache, (11, seed), self.rare_scans, self.first_scan, simulate_rare))
            validation.append(Corpus(self.cache, (12,), self.validation_scans, source=simulate_rare))
        if self.backgrounds:
            # The file readers are not needed on a machine that only simulates.
            from boltsight_training.bolts.backgrounds import split_backgrounds

            taught, held = split_backgrounds(self.backgrounds, self.units, self.validation_share)
            training.append(
                Corpus(self.cache, (7, seed, taught.checksum), self.background_scans, self.first_scan, taught)
            )
            validation.append(Corpus(self.cache, (8, held.checksum), self.validation_scans, source=held))
        return training, validation


class BoltJob:
    replayable = False

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        network, data = NetworkSection.parse(recipe.network, "network"), DataSection.parse(recipe.data, "data")
        if not (data.path or data.simulated_scans or data.hard_scans or data.rare_scans or data.backgrounds):
            raise InputError("there is nothing to train on: pass --data, or set data.simulated_scans")
        self.classes: Sequence[str] = tuple(dict.fromkeys((NONE, *KINDS, *data.kinds)))
        self.preprocessing: Mapping[str, Any] = {
            "search": asdict(SearchSettings()),
            "identify": asdict(IdentifySettings(prior=network.prior, kin=network.kin)),
            "segment": asdict(network.preprocessing()),
        }
        self._stages: dict[str, Stage] = {
            "search": SearchStage(SearchSettings()),
            "identify": IdentifyStage(self.classes, data.miner_path() if "identify" in data.stages else None),
            "segment": SegmentStage(network.preprocessing()),
        }
        self._batch_size, self._device = recipe.batch_size, device
        self._drawers, self._validation = dict[str, list[Drawer]](), dict[str, Arrays]()
        self._gather(data, recipe.seed)
        self._examples = _examples(self._stages | {"identify": IdentifyStage(self.classes, None)})

    def _gather(self, data: DataSection, seed: int) -> None:
        if data.path:
            # The file readers are not needed on a machine that only simulates.
            from boltsight_training.bolts.labelled import labelled_scans

            own = labelled_scans(data.path, data.units, data.kinds, data.validation_share, seed)
        corpora, held_corpora = data.corpora(seed)
        for name in data.stages:
            stage, rng, drawers = self._stages[name], np.random.default_rng(seed), []
            if data.path:
                training, held = ([each for scan in scans for each in stage.records(rng, scan)] for scans in own)
                drawers.append(stage.drawer(training, simulated=False))
            else:
                held = simulated_records(stage, held_corpora)
            if corpora:
                drawers.append(stage.drawer(simulated_records(stage, corpora), simulated=True))
            draw, count = stage.drawer(held, simulated=not data.path), min(_VALIDATION * stage.per_crop, 4 * len(held))
            self._drawers[name], self._validation[name] = drawers, stack([draw(rng) for _ in range(count)])

    @staticmethod
    def build_network(section: Mapping[str, Any], classes: Sequence[str]) -> nn.Module:
        """The segmentation network, which carries the other two as its parts."""
        network = NetworkSection.parse(section, "network").segmenter()
        network.parts = nn.ModuleDict({"search": SearchNetwork(), "identify": IdentifyNetwork(classes)})
        return network

    def batch(self, rng: Generator) -> Mapping[str, np.ndarray]:
        batch = Arrays()
        for name, drawers in self._drawers.items():
            each = max(2, self._batch_size * self._stages[name].per_crop // len(drawers))
            drawn = stack([draw(rng) for draw in drawers for _ in range(each)])
            batch |= {f"{name}/{key}": array for key, array in drawn.items()}
        return batch

    def loss(self, network: nn.Module, batch: Mapping[str, Tensor]) -> Tensor:
        losses = []
        for name in self._drawers:
            own = {key.removeprefix(f"{name}/"): each for key, each in batch.items() if key.startswith(f"{name}/")}
            losses.append(self._stages[name].loss(self._run(network, name, own), own))
        return torch.stack(losses).sum()

    def validate(self, network: nn.Module) -> Mapping[str, float]:
        scores, firsts = dict[str, float](), list[float]()
        for name, arrays in self._validation.items():
            batch = {key: torch.from_numpy(array).to(self._device) for key, array in arrays.items()}
            pieces = zip(
                *(each.split(_VALIDATION_BATCH * self._stages[name].per_crop) for each in batch.values()), strict=True
            )
            said = [self._run(network, name, dict(zip(batch, piece, strict=True))) for piece in pieces]
            own = self._stages[name].scores({key: torch.cat([each[key] for each in said]) for key in said[0]}, batch)
            scores, firsts = scores | own, [*firsts, next(iter(own.values()))]
        return {"score": float(np.mean(firsts)), **scores}

    def examples(self) -> Mapping[str, np.ndarray]:
        return self._examples

    def _run(self, network: nn.Module, name: str, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        module = network if name == "segment" else network.get_submodule(f"parts.{name}")
        return module(**{key: batch[key] for key in self._stages[name].inputs})


def simulated_records(stage: Stage, corpora: Sequence[Corpus]) -> list[Arrays]:
    name = hashlib.sha256(stage.key.encode()).hexdigest()[:12]
    return [record for corpus in corpora for shard in corpus.derived(name, stage.records) for record in shard]


def _examples(stages: Mapping[str, Stage]) -> Arrays:
    """Inputs for every network, trained in this run or not. A part's are named after it."""
    rng, examples = np.random.default_rng(0), Arrays()
    scan = simulate(rng)
    while not scan.fasteners["clear"].any():
        scan = simulate(rng)
    for name, stage in stages.items():
        draw = stage.drawer(stage.records(rng, scan), simulated=True)
        drawn = stack([draw(rng) for _ in range(3)])
        examples |= {key if name == "segment" else f"{name}/{key}": drawn[key] for key in stage.inputs}
    # The search learns on small windows, and runs on whole tiles.
    tile = SearchSettings().tile
    examples["search/image"] = np.tile(examples["search/image"], (1, 1, 3, 3))[..., :tile, :tile]
    return examples
