import subprocess
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure

from sb3_pg_extras import REINFORCE, TRPO, LearningCurve, plot_learning_curve
from tests.envs import Drift
from tests.support import small, update

CURVE = LearningCurve(np.array([2, 5, 9]), np.array([1.0, 3.0, 8.0]), np.array([2, 3, 4]), np.array([0.1, 0.2, 0.4]))


@pytest.fixture
def ax():
    return Figure().subplots()


def labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize(("x", "positions"), [("steps", [2, 5, 9]), ("episodes", [1, 2, 3]), ("time", [0.1, 0.2, 0.4])])
@pytest.mark.parametrize(("window", "means"), [(1, [1, 3, 8]), (2, [1, 2, 5.5]), (None, [1, 2, 4])])
def test_the_line_is_the_running_mean(ax, x, positions, window, means):
    assert plot_learning_curve(CURVE, ax=ax, x=x, window=window) is ax
    np.testing.assert_allclose(ax.lines[0].get_data(), [positions, means])


def test_only_an_axis_without_a_label_gets_one(ax):
    ax.set_ylabel("Cost")
    plot_learning_curve(CURVE, ax=ax, x="episodes")
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Training episodes", "Cost")


def test_models_are_named_after_their_classes(ax):
    models = [update(small(cls, Drift())) for cls in (REINFORCE, TRPO, REINFORCE)]
    assert labels(plot_learning_curve(models, ax=ax, window=1)) == ["REINFORCE 1", "TRPO", "REINFORCE 2"]
    np.testing.assert_allclose(ax.lines[1].get_ydata(), models[1].learning_curve().returns)


def test_a_label_has_a_look_of_its_own_which_its_runs_share(ax):
    plot_learning_curve({number: [CURVE, CURVE] for number in range(11)}, ax=ax)
    plot_learning_curve({"later": CURVE}, ax=ax)
    looks = [(line.get_color(), line.get_linestyle()) for line in ax.lines]
    assert looks[:22:2] == looks[1::2] and len(set(looks)) == 12
    assert labels(ax) == [*map(str, range(11)), "later"]


def test_labels_stay_text(ax):
    plot_learning_curve({"_mine": CURVE, r"$\oops$": CURVE}, ax=ax)
    ax.figure.draw_without_rendering()  # As a formula, the second label would raise an error.
    assert labels(ax)[0].endswith("_mine") and "oops" in labels(ax)[1]


def test_a_long_run_is_thinned_and_keeps_its_ends(ax):
    steps = np.arange(1, 100_001)
    plot_learning_curve(LearningCurve(steps, steps * 1.0, steps, steps), ax=ax, window=3)
    points = ax.lines[0].get_xydata()
    assert len(points) == 2_000 and points[[0, -1]].tolist() == [[1, 1], [100_000, 99_999]]


@pytest.mark.parametrize(
    ("runs", "options", "message"),
    [
        (CURVE, {"x": "updates"}, "x must be"),
        (CURVE, {"window": 0}, "window must be"),
        ([], {}, "nothing to draw"),
        ("model.zip", {}, "A str has no learning curve"),
        ({"new": LearningCurve(*np.zeros((4, 0)))}, {}, "new has no finished training episode"),
    ],
)
def test_bad_input_is_named_before_anything_is_drawn(ax, runs, options, message):
    with pytest.raises(ValueError, match=message):
        plot_learning_curve(runs, ax=ax, **options)
    assert not ax.lines


def test_importing_the_package_does_not_import_pyplot():
    program = "import sys; from sb3_pg_extras import *; sys.exit('matplotlib.pyplot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
