"""What would go wrong on an accelerator, as far as a CPU or a mock can show it."""

import socket
from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import torch
import torch.distributed as dist
from runs import TINY, free_port

import toolbox
from toolbox.engine import launch
from toolbox.engine.hardware import choose_device
from toolbox.errors import InputError, ToolboxError
from toolbox.models.necks import BiLSTM
from toolbox.models.roi_extractors import SingleRoIExtractor
from toolbox.structures.batch import sent_to


@pytest.fixture
def alone(monkeypatch):
    """The environment of the only process of a group."""
    for key, value in {"RANK": 0, "WORLD_SIZE": 1, "LOCAL_RANK": 0, "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(key, str(value))
    monkeypatch.setenv("MASTER_PORT", str(free_port()))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setattr(launch, "end_with_torchrun", lambda: None)


@pytest.mark.parametrize("fails", [False, True])
def test_a_rank_that_fails_aborts_nccl_and_keeps_its_own_message(alone, monkeypatch, fails):
    fake = Mock(get_backend_config=lambda: "cpu:gloo,cuda:nccl", DistError=dist.DistError)
    monkeypatch.setattr(launch, "dist", fake)
    monkeypatch.setattr(launch, "_join", lambda *_: None)
    expected = pytest.raises(torch.OutOfMemoryError) if fails else nullcontext()
    with expected, launch.process_group("pytorch", "cpu", launch.GroupSettings()):
        if fails:
            raise torch.OutOfMemoryError("CUDA out of memory, some of which NCCL holds")
    assert (fake.group.WORLD.abort.called, fake.destroy_process_group.called) == (fails, True)


def test_faults_in_setting_up_are_not_called_lost_contact(alone, monkeypatch):
    with pytest.raises(InputError, match="it is nccl, but the device is not a GPU"):
        launch.process_group("pytorch", "cpu", launch.GroupSettings(backend="nccl")).__enter__()
    with pytest.raises(InputError, match="Ranks 0 and 2 are on the same GPU"):
        launch.check_own_gpus([("a", "1"), ("b", "1"), ("a", "1")])
    with pytest.raises(InputError, match="Rank 1 has no usable GPU"):
        launch.check_own_gpus([("a", "1"), None])
    monkeypatch.setattr(dist, "init_process_group", Mock(side_effect=dist.DistNetworkError("timed out")))
    with pytest.raises(ToolboxError, match="could not join the others at 127.0.0.1"):
        launch.process_group("pytorch", "cpu", launch.GroupSettings()).__enter__()


def test_gloo_takes_the_interface_that_leads_to_the_other_machines(monkeypatch):
    ways, store = {"master": "127.0.1.1", "192.0.2.8": "192.0.2.7"}, dist.HashStore()
    interfaces = {"lo": "127.0.0.1", "eth1": "192.0.2.7"}
    monkeypatch.setattr(launch, "_address_towards", ways.get)
    found = {name: [Mock(family=socket.AF_INET, address=address)] for name, address in interfaces.items()}
    monkeypatch.setattr("psutil.net_if_addrs", lambda: found)
    store.set("address1", "192.0.2.8")
    assert launch.shared_interface(store, 0, 2, "master") == "eth1"


def test_processes_that_train_together_do_not_choose_mps(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert (choose_device(None).type, choose_device(None, in_group=True).type) == ("mps", "cpu")
    with pytest.raises(InputError, match="cannot train together on mps"):
        choose_device("mps", in_group=True)


def test_only_cuda_is_sent_to_without_waiting():
    values = Mock()
    sent_to("mps", values), sent_to("cuda:1", values)
    assert [call.kwargs["non_blocking"] for call in values.to.call_args_list] == [False, True]


def test_a_gpu_that_pytorch_has_no_kernels_for_is_passed_over(monkeypatch, caplog):
    answers = {"is_available": True, "device_count": 1, "set_device": None, "get_device_name": "Tesla V100"}
    for name, answer in (answers | {"get_arch_list": ["sm_75", "sm_90a"], "get_device_capability": (7, 0)}).items():
        monkeypatch.setattr(torch.cuda, name, Mock(return_value=answer))
    assert choose_device(None).type == "cpu" and "no kernels for the Tesla V100 (sm_70)" in caplog.text
    with pytest.raises(InputError, match="an older CUDA"):
        choose_device("cuda")
    torch.cuda.get_device_capability.return_value = (8, 6)
    assert choose_device(None).type == "cuda"


def test_a_deterministic_run_does_not_let_cudnn_race_its_kernels(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)
    options = {"randomness.deterministic": True, "env_cfg.cudnn_benchmark": True, "default_hooks.visualization": None}
    try:
        toolbox.train(TINY, scenes, tmp_path, iters=1, cfg_options=options)
    finally:
        torch.use_deterministic_algorithms(False)
    assert not torch.backends.cudnn.benchmark


def test_empty_rois_have_finite_gradients_in_a_deterministic_run(monkeypatch):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    maps = [torch.randn(1, 2, side, side, requires_grad=True) for side in (16, 8)]
    rois = torch.tensor([[0.0, 4, 4, 30, 30], [0, 0, 0, 120, 120]]).as_subclass(Elsewhere)
    extractor = SingleRoIExtractor([2, 2], [8, 16], {"sampling_ratio": 0})
    monkeypatch.setattr("torchvision.ops.roi_align", Mock(side_effect=AssertionError("its repeatable form gives NaN")))
    monkeypatch.setattr("toolbox.models.roi_extractors.single_level.roi_align_rotated", on_the_cpu)
    extractor.pool_masked(maps, rois, torch.tensor([0, 1])).sum().backward()
    assert all(each.grad.isfinite().all() and each.grad.any() for each in maps)


class Elsewhere(torch.Tensor):
    is_cpu = False


def on_the_cpu(features, rois, *settings):
    return toolbox.ops.roi_align_rotated(features, rois.as_subclass(torch.Tensor), *settings)


def test_the_lstm_stays_in_float32_under_bfloat16():
    neck, seen = BiLSTM([4], [4], 4), []
    neck.rightwards[0].register_forward_pre_hook(
        lambda _, x: seen.append((x[0].dtype, torch.is_autocast_enabled("cpu")))
    )
    with torch.autocast("cpu", torch.bfloat16):
        neck([torch.randn(1, 4, 1, 3).bfloat16()], torch.tensor([3]))
    assert seen == [(torch.float32, False)]
