import os

import torch
from hypothesis import settings
from threadpoolctl import threadpool_limits

# One thread a process, here and in the commands that the tests start: the suite runs on every core.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
threadpool_limits(1)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
