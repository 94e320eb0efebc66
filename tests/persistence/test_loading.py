"""``load`` finds the right class, or says what is wrong with the file."""

import pytest
from stable_baselines3 import PPO
from torch import nn

from sb3_pg_extras import ENAC, NAC, NPG, TRPO, load
from tests.envs import Drift
from tests.persistence.support import rewrite
from tests.support import ALL, each, small


@each(ALL)
def test_a_wrong_or_damaged_file_is_named_with_the_cause(cls, path):
    def refused(words):
        with pytest.raises(ValueError, match=f"model.zip.*{words}"):
            cls.load(path)

    with pytest.raises(FileNotFoundError, match=r"model\.zip"):
        cls.load(path)
    small(cls, Drift()).save(path)
    good = path.read_bytes()
    rewrite(path, format_version=3)
    refused("format version 3.*upgrade")
    middle = len(good) // 2
    for damaged in (good[:middle], b"", good[:200] + b"?" + good[201:]):
        path.write_bytes(damaged)
        refused("damaged")
    PPO("MlpPolicy", Drift()).save(path)
    refused("not saved by sb3-pg-extras.*warm_start")
    other = TRPO if cls is NPG else NPG
    small(other, Drift()).save(path)
    refused(f"saved by {other.__name__}, not {cls.__name__}")


def test_a_users_subclass_loads_as_itself(path):
    class Mine(ENAC):
        pass

    Mine("MlpPolicy", Drift()).save(path)
    assert type(load(path)) is Mine
    ENAC("MlpPolicy", Drift()).save(path)
    assert type(Mine.load(path)) is Mine


def test_a_folder_is_refused_with_the_name_of_a_zip_in_it(tmp_path):
    small(TRPO, Drift()).save(tmp_path / "Drift-v0")
    with pytest.raises(FileNotFoundError, match=r"is a folder.*Drift-v0\.zip"):
        load(tmp_path)


def test_load_finds_the_newest_user_class_even_under_one_of_our_names(tmp_path):
    old, new = (type("ENAC", (NAC,), {}) for _ in range(2))
    for cls in (new, ENAC):
        cls("MlpPolicy", Drift()).save(tmp_path / "model")
        assert type(load(tmp_path / "model")) is cls is not old


def test_load_tells_apart_user_classes_of_one_name_or_says_that_it_cannot(path):
    twins = [type("Twin", (base,), {"__module__": module}) for base, module in [(ENAC, "one"), (TRPO, "other")]]
    for cls in twins:
        cls("MlpPolicy", Drift()).save(path)
        assert type(load(path)) is cls
    rewrite(path, user_class="moved.Twin")
    with pytest.raises(ValueError, match="own load"):
        load(path)


class Activation(nn.ReLU):
    pass


def test_an_entry_that_cannot_be_unpickled_is_an_error_and_not_another_network(tmp_path, monkeypatch):
    small(TRPO, Drift(), policy_kwargs={"activation_fn": Activation}).save(tmp_path / "model")
    monkeypatch.delitem(globals(), "Activation")
    for open_it in (load, ENAC.warm_start):
        with pytest.raises(ValueError, match=r"(?s)missing here.*policy_kwargs.*Activation"):
            open_it(tmp_path / "model", Drift())
