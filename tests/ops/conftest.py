import importlib
import os

import pytest
import torch

from toolbox.ops import backends

DEVICES = {"cpu": "cpu", "portable": "cpu"}
if os.environ.get("TRITON_INTERPRET") == "1":
    DEVICES["cuda"] = "cpu"
elif torch.cuda.is_available():
    DEVICES["cuda"] = "cuda"


@pytest.fixture(params=DEVICES, ids=lambda name: f"{name}_backend")
def device(request, monkeypatch):
    """Send the operators to each backend in turn, and give the device on which it wants its tensors."""
    if request.param == "cuda":
        pytest.importorskip("triton")
    backend = importlib.import_module(f"toolbox.ops.backends.{request.param}")
    monkeypatch.setattr(backends, "select", lambda device: backend)
    return DEVICES[request.param]
