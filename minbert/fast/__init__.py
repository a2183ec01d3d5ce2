"""Faster ways to do the same thing, and what differs between devices. Each has a plain twin in the tests."""

from minbert.fast.device import describe, has_bf16, keep_freed_memory, move, pick_device, without_cudnn
from minbert.fast.dropout import Dropout
from minbert.fast.products import Linear, fastest_products, linear
