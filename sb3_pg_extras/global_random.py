"""The global random generators of Python, NumPy and torch."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch


@contextmanager
def own_random_numbers(seed: int) -> Iterator[None]:
    """Seed the global generators, which an env may draw from, and put them back afterwards as training left them."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with ExitStack() as undo:
        undo.callback(random.setstate, python_state)
        undo.callback(np.random.set_state, numpy_state)
        undo.enter_context(torch.random.fork_rng(devices, device_type="cuda"))
        random.seed(seed)
        np.random.seed(seed)
        # torch.manual_seed would also seed the devices whose state is not put back.
        for generator in (torch.default_generator, *(torch.cuda.default_generators[index] for index in devices)):
            generator.manual_seed(seed)
        yield
