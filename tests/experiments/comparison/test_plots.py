import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

from sb3_pg_extras.experiments.comparison import plot, plot_aggregate, plot_sweep, read_results
from sb3_pg_extras.experiments.comparison.results import write_results
from sb3_pg_extras.experiments.comparison.store import Store
from sb3_pg_extras.experiments.comparison.sweeps import name_suffix
from tests.experiments.comparison.conftest import ROOT, cells, runs

RECORDED = [
    replace(run, curve_episodes=[3, 9], eval_curve=[[0, 0.0, -1.0, 0], [128, 2.0, 50.0, 9]])
    for run in runs("a", [10, 20, 30, 40, 200])
]


def swept(name, returns, env="Env-v0", **point):
    sweep = json.dumps(point)
    return [replace(run, sweep=sweep) for run in runs(name + name_suffix(sweep), returns, env)]


def texts(items):
    return [text.get_text() for text in items]


@pytest.mark.parametrize(
    ("options", "end"),
    [
        ({}, [128, 30]),
        ({"x": "time"}, [2, 30]),
        ({"x": "episodes"}, [9, 30]),
        ({"x": "episodes", "curve": "evaluation"}, [9, 50]),
    ],
)
def test_plot_draws_on_the_users_axes_and_leaves_the_rest(options, end):
    figure = Figure()
    ours, other = figure.subfigures(2)[0].subplots(2)
    ours.set_title("mine")
    assert plot(RECORDED, ax=ours, **options) is figure
    np.testing.assert_allclose(ours.lines[0].get_xydata()[-1], end)
    assert ours.get_title() == "mine" and not other.lines and not figure.legends


def test_a_second_plot_on_the_same_axes_has_another_colour_and_joins_the_legend():
    ax = Figure().subplots()
    plot(RECORDED, ax=ax)
    plot([replace(run, algorithm="_b") for run in RECORDED], ax=ax)
    assert ax.lines[0].get_color() != ax.lines[1].get_color()
    assert texts(ax.get_legend().texts) == ["a", "\N{ZERO WIDTH SPACE}_b"]


def test_evaluation_curves_are_beside_the_training_ones_and_survive_the_csv():
    write_results(RECORDED, Path())
    assert read_results(".") == RECORDED
    axes = plot(RECORDED).axes
    assert [list(ax.lines[0].get_xydata()[-1]) for ax in axes] == [[128, 30], [128, 50], [2, 30], [2, 50]]
    assert all(ax.get_ylim()[0] < -1 and ax.get_ylim()[1] > 200 for ax in axes)


def test_a_folder_without_the_optional_columns_is_read():
    Path("curves.csv").write_text("algorithm,env,seed,steps,train_seconds,episode_return\na,Env-v0,0,64,1,0\n")
    header = "algorithm,env,seed,budget,steps,final_return,train_seconds,eval_episodes,key,config,versions"
    Path("results.csv").write_text(header + "\na,Env-v0,0,100,128,5,2,20,key,{},{}\n")
    assert read_results(".") == [replace(runs("a", [5])[0], curve=[[64, 1, 0]])]
    assert read_results(ROOT / "benchmarks/results/Acrobot-v1/nac")[0].curve


@pytest.mark.parametrize(
    ("draw", "options", "message"),
    [
        (plot, {"x": "step"}, "did you mean 'steps'"),
        (plot, {"x": "episodes"}, "no count of episodes"),
        (plot, {"curve": "evaluation"}, "--eval-freq"),
        (plot, {"ax": Figure()}, "give Matplotlib axes"),
        (plot, {"ax": Figure().subplots()}, "give 2, one for each env"),
        (plot_sweep, {"key": "gama"}, "did you mean 'gamma'"),
    ],
)
def test_bad_choice_is_named(draw, options, message):
    with pytest.raises(ValueError, match=message):
        draw(swept("a", [1], gamma=1) + runs("a", [1], "Other-v0"), **options)


@pytest.mark.parametrize(
    ("values", "scale", "ticks", "places"),
    [
        ([0.1, 0.001, 0.01], "log", ["0.001", "0.01", "0.1"], [0.1, 0.001, 0.01]),
        ([-1, 0, 2], "linear", ["-1", "0", "2"], [-1, 0, 2]),
        ([0.001, 0, 1], "linear", ["0", "0.001", "1"], [1, 0, 2]),
        ([None, "lin_0.1", [8]], "linear", ["None", "lin_0.1", "[8]"], [0, 1, 2]),
    ],
)
def test_sweep_puts_each_score_at_its_value(values, scale, ticks, places):
    made = [run for i, value in enumerate(values) for run in swept("a", [i - 1, i + 1], key=value)]
    (ax,) = plot_sweep(made + runs("fixed", [7])).axes
    flat, line = ax.lines
    assert (ax.get_xscale(), texts(ax.get_xticklabels()), list(flat.get_ydata())) == (scale, ticks, [7, 7])
    np.testing.assert_allclose(line.get_xydata(), sorted(zip(places, range(3), strict=True)))


def test_a_grid_has_a_line_for_each_value_of_the_other_key():
    made = [run for p in (1, 2) for q in (3, 4) for run in swept("a", [10 * p + q], p=p, q=q)]
    assert [{line.get_label(): list(line.get_ydata()) for line in ax.lines} for ax in plot_sweep(made).axes] == [
        {"a, q=3": [13, 23], "a, q=4": [14, 24]},
        {"a, p=1": [13, 14], "a, p=2": [23, 24]},
    ]


def test_aggregate_shows_the_means_and_the_chances_of_only_as_many_as_can_be_told_apart():
    made = [run for i in range(31) for env in "XY" for run in runs(str(i), [i], env)]
    figure = plot_aggregate(made)
    means, profiles, chances = figure.axes
    assert texts(means.get_yticklabels()) == [str(i) for i in range(30, 2, -1)] and len(profiles.lines) == 28
    np.testing.assert_allclose([line.get_xdata()[0] for line in means.lines], np.arange(30, 2, -1) / 30)
    assert chances.lines[0].get_xdata() == [1] and "28 best of 31" in figure.get_supxlabel().replace("\n", " ")
    assert texts(plot(made, x="steps").legends[0].texts) == [f"{i} (1 seed)" for i in range(3, 31)]


def test_folder_gets_every_report_though_the_names_would_not_parse_as_maths():
    odd = r"$\nope{$|"
    made = [run for env in (odd, "Y") for i, v in enumerate([odd, 1]) for run in swept(odd, [i] * 5, env, key=v)]
    files = Store(Path()).write_reports(made, {odd: (0, 2), "Y": (0, 2)})
    assert [file.name for file in files if file.suffix == ".png"] == ["curves.png", "sweep.png", "aggregate.png"]
    assert cells(Path("table.md").read_text().replace(r"\|", "").split("\n\n")[2])[0][2:4] == [
        "0.500",
        "no spread seen",
    ]
