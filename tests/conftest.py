import os

import pytest
import torch
from hypothesis import settings
from threadpoolctl import threadpool_limits

# One thread a process, here and in the commands that the tests start: the suite runs on every core.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
threadpool_limits(1)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--cuda", action="store_true", help='put every model whose device is "auto" on the GPU')


@pytest.fixture(autouse=True)
def device(request, monkeypatch):
    """The suite stays on the CPU. With ``--cuda`` even small dense policies leave it, unless a test is ``on_cpu``."""
    if not request.config.getoption("--cuda") or request.node.get_closest_marker("on_cpu"):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    elif torch.cuda.is_available():
        monkeypatch.setattr("sb3_pg_extras.core.building.prefers_cpu", lambda policy: False)
        # Convolutions would otherwise keep only three digits, and could not be compared with the CPU's.
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    else:
        pytest.exit("--cuda needs a GPU that torch can use")
