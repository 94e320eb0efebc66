import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from sb3_pg_extras.experiments.comparison import Run, plot, read_results, table
from sb3_pg_extras.experiments.comparison.results import write_results
from sb3_pg_extras.experiments.comparison.store import Store
from tests.experiments.comparison.conftest import cells, runs


def test_a_plot_without_a_suffix_is_a_png():
    plot(runs("one", [1]), "figure")
    assert [(path.name, path.read_bytes()[1:4]) for path in Path().iterdir()] == [("figure.png", b"PNG")]


def test_table_ranks_and_claims_no_interval_that_the_seeds_cannot_give():
    rows = cells(table(runs("few", [1, 2, 3, 10]) + runs("equal", [500] * 10) + runs("five", [10, 20, 30, 40, 200])))
    assert rows == [
        ["Env-v0", "equal", "10", "128", "500.0", "no spread seen", "500.0", "500.0", "500.0", "2.0"],
        ["Env-v0", "five", "5", "128", "30.0", "[10.0, 200.0]", "60.0", "10.0", "200.0", "2.0"],
        ["Env-v0", "few", "4", "128", "2.5", "needs 5 seeds", "4.0", "1.0", "10.0", "2.0"],
    ]


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@a", "'a", "\t=a"])
def test_names_stay_text_in_the_csv_and_come_back_unchanged(name):
    written = runs(name, [-1 / 3], env=f'{name},"é"')
    write_results(written, Path())
    for file, column in (("results.csv", "final_return"), ("curves.csv", "episode_return")):
        *_, row = csv.DictReader(Path(file).read_text("utf-8").splitlines())
        assert (row["algorithm"], row["env"][0], float(row[column])) == (f"'{name}", "'", -1 / 3)
    assert read_results(".") == written


def test_plot_shows_awkward_names_as_they_are():
    # As mathematics, these would not parse.
    figure = plot(runs("_mine", [1]) + runs(r"$\nope{$", [1, 2], env=r"$\nope{$-v0"), "curves.png")
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["_mine (1 seed)", r"$\nope{$ (2 seeds)"]
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")


def test_plot_draws_the_interquartile_mean_with_a_band_or_with_single_seeds():
    no_episodes = [replace(run, curve=[]) for run in runs("a", [1], env="Endless-v0")]
    axes = plot(runs("a", [10, 20, 30, 40, 200]) + runs("a", [1, 2, 6], env="Few-v0") + no_episodes).axes
    np.testing.assert_allclose([ax.lines[0].get_xydata()[-1] for ax in axes[:2]], [[128, 30], [2, 30]])
    assert axes[0].collections[0].get_paths()[0].vertices[:, 1].max() == 200
    assert [(len(ax.lines), len(ax.collections)) for ax in axes[::2]] == [(1, 1), (4, 0), (0, 0)]


@pytest.mark.parametrize(
    ("change", "message"),
    [({}, "seed 0 twice"), ({"seed": 1, "config": "other"}, "differ"), ({"seed": 1, "versions": "other"}, "differ")],
)
def test_different_experiments_are_not_pooled(change, message):
    (run,) = runs("a", [1])
    with pytest.raises(ValueError, match=message):
        table([run, replace(run, **change)])


def test_many_runs_and_a_long_config_are_read_back_and_each_compared_once(monkeypatch):
    made = runs("many", range(200))
    made[0] = replace(made[0], algorithm="long", config="1, " * 100_000)
    write_results(made, Path())
    compared, equal = [], Run.__eq__
    monkeypatch.setattr(Run, "__eq__", lambda run, other: compared.append(run) or equal(run, other))
    Store(Path()).write_reports(made)
    assert len(compared) == len(made) and not Path("earlier_1").exists()
