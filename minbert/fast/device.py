"""Choosing a device, and what differs between devices."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from minbert.io import InputError


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is CUDA if there is one, then Apple's MPS, then the CPU. Processes cannot exchange MPS's tensors."""
    alone = int(os.environ.get("WORLD_SIZE", 1)) == 1
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if alone and torch.backends.mps.is_available() else "cpu"
    if not alone and str(name).startswith("mps"):
        raise InputError(f"--device {name} works in one process only. Leave torchrun out, or give --device cpu")
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"  # torchrun gives each process its own GPU
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"--device {name}: choose auto, cpu, cuda, cuda:N or mps") from None
    counts = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if (device.index or 0) >= counts.get(device.type, 0):
        raise InputError(f"--device {name}: this machine's PyTorch sees no such device")
    return device


def move(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy from pinned memory is queued behind the GPU's work, so the CPU goes on to collate the next batch."""
    if device.type == "cuda" and tensor.device.type == "cpu":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@contextmanager
def without_cudnn() -> Iterator[None]:
    """Some GPUs would give attention to cuDNN, which builds a new plan for each shape, and our batches have many."""
    before = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(before)


def has_bf16(device: torch.device) -> bool:
    """Whether the device has bf16 in hardware. A CPU that imitates it is several times slower than in float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    has_instructions = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and has_instructions


def describe(device: torch.device) -> str:
    """The hardware, in words that can stand beside a figure."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{cpu_name()}, " + (f"{torch.get_num_threads()} threads" if device.type == "cpu" else device.type)


def cpu_name() -> str:
    lines = info.read_text().splitlines() if (info := Path("/proc/cpuinfo")).exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, "") or platform.processor() or platform.machine()


def keep_freed_memory() -> None:
    """Tell glibc to reuse freed tensors. By default it returns them, and each step pays to fault them back in.

    The setting holds for the whole process, so the command line makes it and the library does not.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        for parameter in trim_threshold, mmap_threshold:
            ctypes.CDLL(None).mallopt(parameter, 2**31 - 1)
