"""The scripts in examples/ run, and show what they claim."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import knnstore

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_nine_neighbours_err_and_vary_less_than_one(run, monkeypatch):
    # Six full pictures would take seconds, and test_plots.py covers the drawing.
    monkeypatch.setattr("knnstore.plots.decision_regions", lambda store, ks: Figure(figsize=(1, 1)))
    one, nine = np.loadtxt(run("overfitting.py", "pictures").splitlines()[1:])
    assert (one[0], nine[0]) == (1, 9)
    assert (nine[1:] < one[1:]).all()
    assert len(list(Path("pictures").glob("*.png"))) == 6


def test_house_prices_are_read_from_the_named_file(run, capsys):
    rng = np.random.default_rng(0)
    areas = rng.uniform(500, 4000, 300)
    prices = 100 * areas + rng.normal(scale=20_000, size=300)
    np.savetxt("sales.csv", np.column_stack([prices, areas]), "%.3f", ",", header="Price,GrLivArea", comments="")
    printed = run("house_prices.py", "sales.csv", "prices.png", "--price", "Price")
    errors = {int(k): int(error.replace(",", "")) for k, error in re.findall(r"k = (\d+) +([\d,]+)", printed)}
    assert "300 homes" in printed
    assert 18_000 < errors[10] < min(errors[1], errors[100])
    assert Path("prices.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(SystemExit):
        run("house_prices.py", "sales.csv", "prices.png", "--price", "Cost")
    assert "Cost" in capsys.readouterr().err


def test_each_labelling_run_learns_from_the_earlier_ones(run):
    printed = [run("label_images.py", "digits.knn", "--batch", "600") for _ in range(4)]
    right, asked, known = map(int, re.findall(r"\d+", printed[2])[:3])
    assert known == 1200
    assert right / asked > 0.97
    assert printed[3] == "All 1797 images are labelled.\n"
    with knnstore.open("digits.knn") as store:
        assert sorted(store.ids()) == list(range(1797))
