"""Another toolkit's model, written as one of our checkpoints."""

import os
from dataclasses import dataclass
from pathlib import Path

from toolbox import storage
from toolbox.config import config_text
from toolbox.convert import hub
from toolbox.convert.darknet import import_darknet
from toolbox.convert.imported import Imported
from toolbox.convert.mmdet import zoo
from toolbox.convert.mmdet.model import import_mmdet
from toolbox.convert.mmdet.pickles import read_foreign
from toolbox.engine.checkpoint import is_imported, read_checkpoint, serialise
from toolbox.errors import InputError
from toolbox.storage import Location

CONFIG_HEADER = "# Written by `tbx import`. The next import replaces it, unless it has been edited.\n"


@dataclass(frozen=True)
class ImportResult:
    config: str  # a file that trains on from the checkpoint
    complete: bool  # False for a backbone's weights alone


def import_model(
    config: Location, weights: Location | None, out: Location, names: Location | None = None
) -> ImportResult:
    """Write the checkpoint `out`, NAME.pth, and beside it NAME_config.py. A hub model needs no `weights`."""
    if weights is None and (names or not hub.is_model(config)):
        raise InputError(
            f"{config}: write `tbx import CONFIG WEIGHTS OUT.pth` or, for a hub id or a folder with a config.json,"
            " which names its own classes, `tbx import MODEL OUT.pth`."
        )
    if not str(out).endswith(".pth") or os.path.isdir(out):
        raise InputError(f"{out}: the checkpoint to write is a file whose name ends in .pth.")
    if weights and storage.absolute(out) == storage.absolute(weights):
        raise InputError(f"{out}: this would replace the weights that are being read. Name another file.")
    config_file = f"{str(out).removesuffix('.pth')}_config.py"
    weights_out = storage.Outputs.single(out, "import", "OUT.pth", lambda file: is_imported(read_checkpoint(file)))
    config_out = storage.Outputs.single(config_file, "import", "OUT.pth")
    imported = _translate(config, weights, names)
    weights_out.write(serialise(imported.checkpoint(to_hand_on=True)))
    config_out.write((CONFIG_HEADER + config_text(imported.config | {"load_from": storage.absolute(out)})).encode())
    return ImportResult(config_file, imported.complete)


def _translate(config: Location, weights: Location | None, names: Location | None) -> Imported:
    if weights is None:
        return hub.import_from_hub(config)
    kind = Path(config).suffix.lower()
    if kind not in (".py", ".cfg"):
        raise InputError(
            f"{config}: CONFIG is a .py of MMDetection or MMRotate, or a Darknet .cfg."
            " Write `tbx import CONFIG WEIGHTS OUT.pth`."
        )
    config_file, names_file = (
        storage.local_file(config, "CONFIG"),
        storage.local_file(names, "--names") if names else None,
    )
    weights_file = storage.local_file(zoo.local_copy(weights), "WEIGHTS")
    if kind == ".cfg":
        return import_darknet(config_file, weights_file, names_file)
    return import_mmdet(config_file, read_foreign(weights_file, str(weights)), str(weights), names_file)
