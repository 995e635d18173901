"""The training loop."""

import json
import math
import time
from collections import deque
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from itertools import count
from pathlib import Path

import numpy as np
import torch

from boltsight.errors import InputError
from boltsight.inference import Device, Metadata
from boltsight.threads import thread_count
from boltsight_training.checkpoint import Checkpoint, load_start
from boltsight_training.job import Job, job_type
from boltsight_training.optimizers import build_optimizer
from boltsight_training.recipe import Recipe
from boltsight_training.replay import Replayed, Step

BEST, LAST, LOG = "best.pt", "last.pt", "log.jsonl"

# Reading the loss waits for the GPU, so it is read on a clock and not at each step.
_REPORT_EVERY_S = 2.0
_SAVE_EVERY_S = 120.0
_FINAL_RATE = 0.002


@dataclass(frozen=True)
class Status:
    """Where a run stands. `share` goes from 0 to 1; `scores` is set right after a validation."""

    step: int = 0
    share: float = 0.0
    seconds: float = 0.0
    loss: float | None = None
    validations: int = 0
    best: float | None = None
    scores: Mapping[str, float] = field(default_factory=dict)


def train(
    recipe: Recipe,
    out: Path,
    device: Device = "auto",
    *,
    resume: bool = False,
    report: Callable[[Status | str], None] = lambda news: None,
    job: type[Job] | None = None,
) -> Path:
    """Train into the folder `out`, and return its best checkpoint. A study may give a `job` in place of the task's."""
    if resume and not (out / LAST).exists():
        raise InputError(f"{out}: there is no {LAST} to resume from")
    if not resume and ((out / LAST).exists() or (out / BEST).exists()):
        raise InputError(f"{out}: already holds a run; pass --resume, or choose another folder")
    job = job or job_type(recipe.task)
    trainer = _Trainer.resumed(job, recipe, out, device) if resume else _Trainer.fresh(job, recipe, out, device, report)
    size = sum(weights.numel() for weights in trainer.network.parameters())
    report(f"training {size:,} parameters on {trainer.device} in {'bf16' if trainer.bf16 else 'fp32'}")
    out.mkdir(parents=True, exist_ok=True)
    trainer.run(report)
    return out / BEST


def rate_factor(share: float, warmup: float) -> float:
    """The learning rate, as a part of its peak, at this share of the run: a linear rise, then half a cosine."""
    if share < warmup:
        return 0.04 + 0.96 * share / warmup
    return _FINAL_RATE + (1 - _FINAL_RATE) * (1 + math.cos(math.pi * (share - warmup) / (1 - warmup))) / 2


class _Trainer:
    def __init__(self, job: type[Job], recipe: Recipe, out: Path, device: Device) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise InputError("device is 'cuda', but this PyTorch finds no GPU")
        self.recipe, self.out, self.status = recipe, out, Status()
        self.device = torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")
        self.bf16 = _has_bf16(self.device) if recipe.precision == "auto" else recipe.precision == "bf16"
        torch.manual_seed(recipe.seed)
        self.job = job(recipe, self.device)
        torch.manual_seed(recipe.seed)
        self.network = self.job.build_network(recipe.network, self.job.classes).to(self.device)
        self.optimizer = build_optimizer(self.network, recipe.optimizer, recipe.weight_decay)
        # On a GPU, what can be compiled is marked so, and this stance decides whether it is.
        self._stance = "default" if recipe.compile else "force_eager"
        if on_gpu := self.device.type == "cuda":
            self.network.compile(dynamic=False)
        self._learn: Step = Replayed(self._gradients) if on_gpu and self.job.replayable else self._gradients

    @classmethod
    def fresh(
        cls, job: type[Job], recipe: Recipe, out: Path, device: Device, report: Callable[[str], None]
    ) -> "_Trainer":
        if recipe.start_from is None:
            return cls(job, recipe, out, device)
        start = load_start(recipe.start_from, recipe.task)
        trainer = cls(job, _inherit_network(recipe, start), out, device)
        if untouched := start.copy_into(trainer.network, recipe.fresh):
            report(f"starting fresh, as they are new or their shapes differ: {', '.join(untouched)}")
        return trainer

    @classmethod
    def resumed(cls, job: type[Job], recipe: Recipe, out: Path, device: Device) -> "_Trainer":
        last = Checkpoint.load(out / LAST)
        if last.run is None:
            raise InputError(f"{out / LAST}: holds only weights, so it cannot be resumed; pass it to --from")
        if last.lacks_search:
            raise InputError(f"{out / LAST}: is of format 1, so it cannot be resumed; pass it to --from")
        recipe = _inherit_network(recipe, last) if recipe.start_from else recipe
        before = Recipe.parse(last.metadata.recipe, out / LAST)
        changed = [key for key, value in recipe if getattr(before, key) != value]
        if changed:
            raise InputError(f"{out}: was started with another {', '.join(changed)}; resume it with the same settings")
        trainer = cls(job, recipe, out, device)
        if tuple(trainer.job.classes) != last.metadata.classes:
            raise InputError(f"{out}: was started with other classes than the data has now")
        trainer.network.load_state_dict(last.weights)
        trainer.optimizer.load_state_dict(last.run["optimizer"])
        trainer.status = Status(**last.run["status"])
        return trainer

    def run(self, report: Callable[[Status], None]) -> None:
        began = time.monotonic() - self.status.seconds
        reported = saved = self.status.seconds
        limit_s = 60 * (self.recipe.max_minutes or math.inf)
        losses: list[torch.Tensor] = []
        with closing(self._batches()) as batches:
            while self.status.share < 1:
                losses.append(self._step(next(batches)))
                step, seconds = self.status.step + 1, time.monotonic() - began
                share = min(1.0, max(step / self.recipe.steps, seconds / limit_s))
                self.status = replace(self.status, step=step, share=share, seconds=seconds, scores={})
                due = int(share * self.recipe.validations) > self.status.validations
                if due or seconds - reported >= _REPORT_EVERY_S:
                    self._read_losses(losses)
                    if due:
                        self._validate()
                    if due or seconds - saved >= _SAVE_EVERY_S:
                        run = {"optimizer": self.optimizer.state_dict(), "status": asdict(self.status)}
                        self._checkpoint(run).save(self.out / LAST)
                        saved = seconds
                    report(self.status)
                    reported = seconds

    def _batches(self) -> Generator[dict[str, torch.Tensor]]:
        """A batch depends on the seed and the step alone, so a resumed run draws what an unbroken one does."""

        def draw(step: int) -> dict[str, torch.Tensor]:
            arrays = self.job.batch(np.random.default_rng([self.recipe.seed, step]))
            batch = {name: torch.as_tensor(np.ascontiguousarray(array)) for name, array in arrays.items()}
            return {name: tensor.pin_memory() for name, tensor in batch.items()} if on_gpu else batch

        on_gpu = self.device.type == "cuda"
        workers = max(1, min(8, thread_count() - 1)) if on_gpu else 1
        steps = count(self.status.step)
        pool = ThreadPoolExecutor(workers, "batch")
        try:
            ahead = deque(pool.submit(draw, next(steps)) for _ in range(2 * workers))
            while True:
                batch = ahead.popleft().result()
                ahead.append(pool.submit(draw, next(steps)))
                yield {name: tensor.to(self.device, non_blocking=True) for name, tensor in batch.items()}
        finally:
            pool.shutdown(cancel_futures=True)

    def _step(self, batch: Mapping[str, torch.Tensor]) -> torch.Tensor:
        _seed_generators(self.device, (self.recipe.seed << 32) + self.status.step)
        for group in self.optimizer.param_groups:
            group["lr"] = self.recipe.learning_rate * rate_factor(self.status.share, self.recipe.warmup)
        with torch.compiler.set_stance(self._stance):
            loss = self._learn(batch)
        self.optimizer.step()
        return loss

    def _gradients(self, batch: Mapping[str, torch.Tensor]) -> torch.Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=False):
            loss = self.job.loss(self.network, batch)
        self.optimizer.zero_grad()
        loss.backward()
        if self.recipe.clip_norm:
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), self.recipe.clip_norm)
        return loss.detach()

    def _read_losses(self, losses: list[torch.Tensor]) -> None:
        loss = torch.stack(losses).float().mean().item()
        losses.clear()
        if not math.isfinite(loss):
            raise InputError(f"the loss is {loss} at step {self.status.step}: lower learning_rate, or set clip_norm")
        self.status = replace(self.status, loss=loss)

    def _validate(self) -> None:
        self.network.eval()
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            scores = {name: float(score) for name, score in self.job.validate(self.network).items()}
        self.network.train()
        score, best = next(iter(scores.values())), self.status.best
        # On a tie the later weights win: they are further annealed.
        improved = best is None or math.isnan(best) or score >= best
        done = int(self.status.share * self.recipe.validations)
        self.status = replace(self.status, validations=done, scores=scores, best=score if improved else best)
        if improved:
            self._checkpoint().save(self.out / BEST)
        with (self.out / LOG).open("a", encoding="utf-8") as log:
            print(json.dumps(asdict(self.status)), file=log)

    def _checkpoint(self, run: Mapping[str, object] | None = None) -> Checkpoint:
        scores = {"validation": self.status.scores, "step": self.status.step}
        recipe = self.recipe.model_dump(mode="json")
        metadata = Metadata(self.recipe.task, self.job.classes, self.job.preprocessing, recipe, scores)
        weights = {name: tensor.cpu() for name, tensor in self.network.state_dict().items()}
        examples = {name: torch.tensor(array) for name, array in self.job.examples().items()}
        return Checkpoint(metadata, weights, examples, run)


def _inherit_network(recipe: Recipe, start: Checkpoint) -> Recipe:
    return recipe.model_copy(update={"network": {**start.metadata.recipe.get("network", {}), **recipe.network}})


def _seed_generators(device: torch.device, seed: int) -> None:
    """`torch.manual_seed` for this device alone. That visits every backend, too slowly for each step."""
    mixed = int(np.random.SeedSequence(seed).generate_state(1)[0])
    torch.default_generator.manual_seed(mixed)
    if device.type == "cuda":
        torch.cuda.manual_seed(mixed)


def _has_bf16(device: torch.device) -> bool:
    """Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
