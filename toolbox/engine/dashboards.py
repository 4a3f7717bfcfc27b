"""Where scalars and pictures are sent: TensorBoard by default, and mmengine's other backends by config."""

import importlib.util
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mmengine import visualization

from toolbox.arguments import Spec, call_with
from toolbox.config import config_text
from toolbox.errors import InputError, ToolboxError, one_line
from toolbox.registry import VISBACKENDS

logger = logging.getLogger(__name__)

TENSORBOARD = {"type": "TensorboardVisBackend"}
FOLDERS = {"TensorboardVisBackend": "tensorboard", "MLflowVisBackend": "mlflow", "WandbVisBackend": "wandb"}
PACKAGES = {"MLflowVisBackend": "mlflow", "WandbVisBackend": "wandb"}

VISBACKENDS.register_module(module=visualization.WandbVisBackend)


@VISBACKENDS.register_module()
class TensorboardVisBackend(visualization.TensorboardVisBackend):
    """TensorBoard events. After a resume, those that the earlier run logged past its checkpoint are hidden."""

    def __init__(self, save_dir: str, iteration: int = 0) -> None:
        super().__init__(save_dir)
        self._iteration = iteration

    def _init_env(self) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._tensorboard = SummaryWriter(self._save_dir, purge_step=self._iteration + 1, flush_secs=10)

    def add_config(self, config: Any, **kwargs: Any) -> None:
        block = "".join(f"    {line}\n" for line in config_text(config.to_dict()).splitlines())
        self.experiment.add_text("config", block, self._iteration)


@VISBACKENDS.register_module()
class MLflowVisBackend(visualization.MLflowVisBackend):
    """Scalars and pictures for MLflow."""

    def add_image(self, name: str, image: Any, step: int = 0, **kwargs: Any) -> None:
        super().add_image(f"{name}_at_{step}.png", image, step)  # MLflow takes the name as a file's


class Dashboards(visualization.Visualizer):
    """mmengine's visualizer. Once training is under way, a backend that fails costs its records and not the run."""

    def add_config(self, config: Any, **kwargs: Any) -> None:
        """This is when backends connect, so one that is set up wrongly stops the run before it starts."""
        for name, backend in self._vis_backends.items():
            try:
                backend.add_config(config)
            except Exception as error:
                raise ToolboxError(f"visualizer.vis_backends: {name} could not start: {one_line(error)}.") from error

    def add_scalars(self, scalar_dict: dict[str, Any], step: int = 0, *args: Any, **kwargs: Any) -> None:
        self.send(lambda backend: backend.add_scalars(scalar_dict, step))

    def add_image(self, name: str, image: Any, step: int = 0) -> None:
        self.send(lambda backend: backend.add_image(name, image, step))

    def close(self) -> None:
        self.send(lambda backend: backend.close())

    def send(self, action: Callable[[Any], object], only: str | None = None) -> None:
        for name, backend in self._vis_backends.items():
            try:
                if only in (None, name):
                    action(backend)
            except Exception as error:
                logger.warning("%s lost a record: %s.", name, one_line(error))


def backend_specs(visualizer: Spec) -> Sequence[Spec]:
    """The checked `vis_backends` of the config's `visualizer`."""

    def visualizer_settings(vis_backends: Sequence[Spec] = (TENSORBOARD,)) -> Sequence[Spec]:
        return vis_backends

    specs = call_with(visualizer_settings, visualizer, "visualizer")
    for spec in specs:
        VISBACKENDS.build(spec, save_dir="", iteration=0)
        package = PACKAGES.get(spec["type"])
        if package and importlib.util.find_spec(package) is None:
            raise InputError(f"visualizer.vis_backends: {spec['type']} needs a package. Run `pip install {package}`.")
    return specs


def build_backends(visualizer: Spec, work_dir: Path, iteration: int) -> list[Any]:
    return [
        VISBACKENDS.build(spec, save_dir=str(work_dir / FOLDERS.get(spec["type"], "dashboards")), iteration=iteration)
        for spec in backend_specs(visualizer)
    ]
