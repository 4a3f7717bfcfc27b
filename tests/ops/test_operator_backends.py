import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from ops.shapely_boxes import random_boxes

from toolbox import ops
from toolbox.ops import backends

ROOT = Path(__file__).parents[2]
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


def python(*arguments, **environment):
    result = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | environment,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.skipif(INTERPRETED or torch.cuda.is_available(), reason="this run includes the Triton kernels")
def test_the_triton_kernels_pass_these_tests_under_the_interpreter():
    pytest.importorskip("triton")
    # Triton reads the variable as it is imported, so this needs a process of its own.
    python("-m", "pytest", "tests/ops", "-k", "cuda_backend", "-p", "no:cacheprovider", TRITON_INTERPRET="1")


@pytest.mark.skipif(INTERPRETED, reason="the interpreter replaces the compiler")
@pytest.mark.parametrize("name", ["fill_iou", "settle_block", "drop_covered"])
@pytest.mark.parametrize(("capability", "precision"), [(80, "fp32"), (90, "fp32"), (90, "fp64")])
def test_the_triton_kernels_compile(name, capability, precision):
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    from toolbox.ops.backends import cuda

    kernel, floats = getattr(cuda, name), f"*{precision}"
    types = [floats, floats if name == "fill_iou" else "*i32", floats, "i32", "i32"]
    compiled = triton.compile(
        triton.compiler.ASTSource(kernel, dict(zip(kernel.arg_names, types, strict=True))),
        target=GPUTarget("cuda", capability, 32),
        options={} if name == "fill_iou" else {"num_warps": cuda.NMS_WARPS},
    )
    assert compiled.asm["cubin"] and f"sm_{capability}" in compiled.asm["ptx"]
    # The hardware's sine is too coarse for long thin boxes, and the interpreter would not show it.
    assert "sin.approx" not in compiled.asm["ptx"]


def test_cuda_falls_back_to_plain_torch_without_triton(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    backends._triton_runs_on.cache_clear()
    assert backends.select(torch.device("cuda")) is backends.portable
    backends._triton_runs_on.cache_clear()


def test_kernels_load_lazily_and_survive_a_fork_with_nowhere_to_cache(tmp_path):
    script = """
        import multiprocessing, sys, threading, torch
        from toolbox.ops import box_iou_rotated

        assert not {"numba", "triton", "torchvision"} & set(sys.modules)
        torch.set_num_threads(2)
        a, b = torch.rand(100, 5), torch.rand(6000, 5)
        expected = box_iou_rotated(a, b).numpy()

        def again():
            assert (box_iou_rotated(a, b).numpy() == expected).all()
            assert any(thread.name.startswith("toolbox-ops") for thread in threading.enumerate())

        child = multiprocessing.get_context("fork").Process(target=again, daemon=True)
        child.start()
        child.join(120)
        assert child.exitcode == 0
    """
    # Even root cannot make a folder inside a file.
    (tmp_path / "file").touch()
    python(
        "-c",
        textwrap.dedent(script),
        NUMBA_CACHE_DIR=str(tmp_path / "file" / "cache"),
        NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator",
    )


def test_torch_compile_captures_the_cpu_kernels_whole():
    def step(features, boxes):
        pooled = ops.roi_align_rotated(features, torch.nn.functional.pad(boxes, (1, 0)), 2, 0.1)
        return pooled.square().sum() * ops.box_iou_rotated(boxes, boxes).sum()

    features, boxes = torch.rand(1, 3, 10, 10, requires_grad=True), random_boxes(5, 0).float()
    results = step(features, boxes), torch.compile(step, backend="aot_eager", fullgraph=True)(features, boxes)
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(result, features) for result in results))
