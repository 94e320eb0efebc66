import json
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.image import imread

from sb3_pg_extras import REINFORCE
from sb3_pg_extras.exact import measure_estimator
from tests.exact import fixtures as fx
from tests.exact.support import assert_close

ROOT = Path(__file__).parents[2]


@pytest.fixture
def draw(monkeypatch, tmp_path):
    """Run an example as a command, check that it writes a picture, and return its globals."""

    def run(name, *options):
        script, output = str(ROOT / "examples" / f"{name}.py"), tmp_path / "new folder" / "picture.png"
        monkeypatch.setattr(sys, "argv", [script, str(output), *options])
        namespace = runpy.run_path(script, run_name="__main__")
        assert imread(output)[..., :3].std() > 0.05
        return namespace

    return run


def test_natural_gradient(draw):
    example = draw("natural_gradient", "--steps", "10")
    for natural, objective, gain in (False, 19.80169191, -1.273), (True, 37.90011767, -0.604):
        assert example["two_state_returns"](natural, 100)[-1] == pytest.approx(objective, abs=1e-7)
        assert example["regulator_path"](example["regulator_field"](natural))[-1, 0] == pytest.approx(gain, abs=1e-3)


def test_improvement_bound(draw, capsys):
    draw("improvement_bound", "--iterations", "20")
    assert capsys.readouterr().out == "TRPO, mean KL <= 0.01: 99% of the optimum after 11 updates\n"


def test_estimator_variance(draw):
    example = draw("estimator_variance", "--batches", "3")
    reports = [measure_estimator(example["build"](REINFORCE, 4, baseline=name), 60) for name in ("none", "mean")]
    assert_close(reports[0].truth, fx.GRADIENT_5.T.ravel(), 1e-6)
    assert reports[0].variance > 2 * reports[1].variance


def test_the_notebook_runs_and_shows_what_its_text_says(monkeypatch):
    notebook = json.loads((ROOT / "examples" / "reinforce_to_trpo.ipynb").read_text(encoding="utf-8"))
    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", lambda: (plt.gcf().draw_without_rendering(), plt.close()))
    names = {}
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            assert not cell["outputs"]
            exec("".join(cell["source"]), names)

    def final_returns(runs):
        return [np.mean([model.learning_curve().returns[-10:] for model in models]) for models in runs.values()]

    assert np.corrcoef(names["truth"], names["estimates"].mean(axis=0))[0, 1] > 0.9
    assert all(report.bias < 3 * report.bias_error for report in names["reports"].values())
    whole, to_go, *baselines = (report.variance for report in names["reports"].values())
    assert 0.3 < to_go / whole < 0.7 and all(0.05 < variance / whole < 0.2 for variance in baselines)
    whole, *to_go = final_returns(names["runs"])
    assert min(to_go) > 1.5 * whole
    assert names["returns"]["Gradient"][-1] < 20 and names["returns"]["Natural gradient"][-1] > 37
    too_small, between, too_large, trpo = final_returns(names["natural_runs"])
    assert min(between, trpo) > 2 * max(too_small, too_large)
