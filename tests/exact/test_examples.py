import runpy
import sys
from pathlib import Path

import pytest
from matplotlib.image import imread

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
    assert capsys.readouterr().out == "TRPO, mean KL ≤ 0.01: 99% of the optimum after 11 updates\n"
