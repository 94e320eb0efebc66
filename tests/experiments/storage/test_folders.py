"""Making run folders, and saving in them."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sb3_pg_extras.experiments import RunFolder, make_env, make_model, resolve_config
from tests.experiments.conftest import files


def test_a_failed_save_of_another_algorithm_leaves_the_old_file():
    config = resolve_config("ppo", "Steps-v0", seed=0)
    model = make_model(config, make_env(config))
    folder = RunFolder.create(Path("logs"), config)
    folder.save(model, folder.final_model)
    before, model.unpicklable = files("."), (step for step in range(3))
    with pytest.raises(TypeError, match="pickle"):
        folder.save(model, folder.final_model)
    assert files(".") == before


def test_runs_never_share_a_folder():
    Path("logs/ppo/Steps-v0_7").mkdir(parents=True)
    config = resolve_config("ppo", "Steps-v0")
    with ThreadPoolExecutor(8) as pool:
        names = set(pool.map(lambda _: RunFolder.create(Path("logs"), config).path.name, range(24)))
    assert names == {f"Steps-v0_{number}" for number in range(8, 32)}
