"""What a run shows of itself after each validation."""

import warnings
from typing import Any

import torch
from mmengine.hooks import Hook
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from toolbox.arguments import require
from toolbox.data.loading.collate import padded_size
from toolbox.data.seeding import Draw
from toolbox.engine import collectives
from toolbox.engine.dashboards import TENSORBOARD
from toolbox.engine.runner import Runner
from toolbox.engine.workdir import REPORT
from toolbox.inference.sweeps import InBatches
from toolbox.registry import HOOKS
from toolbox.structures import Batch
from toolbox.visualization import render_report


@HOOKS.register_module()
class VisualizationHook(Hook):
    """Writes report.html with the `samples` worst images, and sends as many fixed ones to the dashboards.

    TensorBoard also gets `histograms` of the weights and logits and, on request, the model's `graph`.
    """

    priority = "LOW"

    def __init__(self, samples: int = 6, score_thr: float = 0.3, histograms: bool = True, graph: bool = False) -> None:
        require(samples >= 0, "samples is 0 or more")
        self.samples, self.score_thr, self.histograms, self.graph = samples, score_thr, histograms, graph

    def before_train(self, runner: Runner) -> None:
        if self.graph:
            runner.visualizer.send(lambda backend: _add_graph(backend.experiment, runner), only=TENSORBOARD["type"])

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        collectives.from_rank_zero(lambda: self._show(runner))

    def _show(self, runner: Runner) -> None:
        scorer, scores = runner.val_loop.scorer, runner.val_loop.scores
        reviewed = scorer.task.review(scorer.dataset.truth, scores.predictions, self.samples, self.score_thr)
        for number, picture in enumerate(reviewed.previews):
            runner.visualizer.add_image(f"labels_and_predictions/{number}", picture, runner.iter)
        if self.histograms:
            runner.visualizer.send(
                lambda backend: _add_histograms(backend.experiment, runner), only=TENSORBOARD["type"]
            )

        config, training = runner.builder.config, runner.train_dataloader.dataset
        facts = {
            "Model": config["model"]["type"],
            "Iteration": f"{runner.iter} of {runner.max_iters}, {config['global_batch_size']} images each",
            "Training images": str(len(training)),
            "Validation images": str(len(scorer.dataset)),
            "Seed": str(runner.seed),
        }
        title = runner.folder.location.replace("\\", "/").rpartition("/")[2]
        curves = runner.history.curves
        page = render_report(
            title=title,
            facts=facts,
            curves=curves,
            metrics=scores.metrics,
            metric=scorer.metric,
            review=reviewed,
            misfits=runner.misfits,
        )
        runner.folder.write(REPORT, page)


class _TensorsOnly(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(value for value in tree_leaves(self.model(inputs)) if isinstance(value, Tensor))


def _add_graph(board: Any, runner: Runner) -> None:
    inputs = runner.bare_model.data_preprocessor(_first_batch(runner))["inputs"]
    with warnings.catch_warnings(action="ignore"):  # tracing warns of every size that it takes as a constant
        board.add_graph(_TensorsOnly(runner.builder.model(runner.facts).eval()), inputs.cpu())


def _add_histograms(board: Any, runner: Runner) -> None:
    for name, parameter in runner.optim_wrapper.parameters.items():
        board.add_histogram(f"weights/{name}", _thinned(parameter), runner.iter, bins=64)
    with torch.no_grad():
        logits = runner.inference_model.logits(_first_batch(runner))
    if logits is not None:
        board.add_histogram("logits", _thinned(logits), runner.iter, bins=64)


def _first_batch(runner: Runner) -> Batch:
    scorer = runner.val_loop.scorer
    dataset = (
        scorer.dataset if isinstance(scorer.sweep, InBatches) else runner.train_dataloader.dataset
    )  # no whole scene
    return dataset.batch([Draw(0)], padded_size([dataset.input_size(Draw(0))], runner.bare_model.size_divisor))


def _thinned(values: Tensor, most: int = 50_000) -> Tensor:
    """Enough of the values for a histogram."""
    flat = values.detach().flatten()
    chosen = torch.randint(len(flat), (most,), generator=torch.Generator()) if len(flat) > most else slice(None)
    return flat[chosen].cpu().double()
