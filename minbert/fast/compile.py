"""torch.compile for the encoder's blocks, which share one graph however many there are, and for AdamW's update."""

import os
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from minbert.encoder import Encoder
from minbert.io.files import cache_folder
from minbert.optim import adamw
from minbert.packing import Grid

# The kernels are chosen for these sizes, and not for those of the first batch, which differ in a resumed run.
_T, _G, _W = 1000, 15, 70
_SMALL = 2**15  # values
_PLACE = "TORCHINDUCTOR_CACHE_DIR"


def obstacle(device: torch.device) -> str | None:
    """Why nothing can be compiled for this device, if that is so.

    It tries, since a C++ compiler can be there and lack headers, and a GPU needs Triton in its place.
    """
    compiler = os.environ.get("CXX", {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++"))
    if device.type == "cpu" and not shutil.which(compiler):
        return f"there is no C++ compiler named {compiler}"
    _keep_kernels()
    try:
        torch.compile(lambda x: x + 1, fullgraph=True)(torch.zeros(8, device=device))
    except (RuntimeError, OSError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        return f"{compiler if device.type == 'cpu' else f'compiling for {device.type}'} failed on a trial ({cause})"
    return None


def _keep_kernels() -> None:
    """Keep compiled kernels in our cache, unless the user has named a place. PyTorch would use a temporary folder."""
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    if os.environ.get(_PLACE) in (None, default_cache_dir()):
        with suppress(OSError):
            (folder := cache_folder().absolute() / "compiled").mkdir(parents=True, exist_ok=True)
            os.environ[_PLACE] = str(folder)


def compile_blocks(encoder: Encoder, backend: Any = "inductor") -> None:
    """Training passes use the compiled block from now on. Evaluation stays eager, as does a block that skips rows."""
    from torch._functorch import config as functorch_config

    # With PyTorch's own random kernels, every graph and eager mode draw the same masks, which SMART relies on.
    options: Any = {"fallback_random": True} if backend == "inductor" else None
    forward = type(encoder.blocks[0]).forward
    compiled: Callable[..., Tensor] = torch.compile(forward, backend=backend, fullgraph=True, options=options)

    def run(block: nn.Module, x: Tensor, grid: Grid) -> Tensor:
        # Each of these cases would cost a graph of its own. A size of 1 is always special to the compiler.
        is_special = grid.rows is not None or grid.in_chunks or len(grid.mask) == 1
        if is_special or not (block.training and x.requires_grad):
            return forward(block, x, grid)
        sizes = [(x, {0: _T}), (grid.slots, {0: _T}), (grid.mask, {0: _G, 2: _W, 3: _W})]
        if grid.positions is not None:  # it has a row for each token, or for each distance
            sizes.append((grid.positions, {0: _T if grid.positions.shape[1] < x.shape[1] else 2 * _W - 1}))
        for tensor, usual_sizes in sizes:
            for axis, size in usual_sizes.items():
                torch._dynamo.mark_dynamic(tensor, axis, hint_override=size)
        with functorch_config.patch(ban_recompute_materialized_backward=False):  # as in memory.py, GELUs are not kept
            return compiled(block, x, grid)

    encoder.run_block = run


def compile_update(optimizer: adamw.AdamW, backend: Any = "inductor") -> None:
    """AdamW's equations then make one pass over memory, where eager mode makes eight."""
    compiled: Callable[..., None] = torch.compile(adamw.update, backend=backend, fullgraph=True)

    def run(theta: Tensor, g: Tensor, m: Tensor, v: Tensor, numbers: Sequence[float]) -> None:
        if theta.numel() < _SMALL:  # the call would cost more than it saves
            return adamw.update(theta, g, m, v, numbers)
        flat = [tensor.view(-1).detach() for tensor in (theta, g.contiguous(), m, v)]
        for tensor in flat:
            torch._dynamo.mark_dynamic(tensor, 0, hint_override=2**20)
        compiled(*flat, torch.tensor(numbers))  # as a tensor, since each new Python number would need a new graph

    optimizer.update = run
