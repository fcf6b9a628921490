"""Tables that tune their store, and dates as features."""

import numpy as np
import pandas as pd
import pytest

import knnstore
from knnstore import tables

rng = np.random.default_rng(0)
SALES = pd.DataFrame({"area": rng.uniform(30, 200, 130), "noise": rng.normal(size=130)})
SALES["price"] = SALES.area * 1000 + rng.normal(0, 20_000, 130)
MOMENTS = pd.Series(pd.date_range("2021-01-05 09:30", periods=15, freq="317h"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store"


def tuned_at(path, frame, **options):
    tables.add_table(path, frame, target="price", **options)
    with knnstore.open(path) as store:
        return store.tuning and store.tuning.points


def test_a_store_is_tuned_once_it_has_enough_rows_and_again_when_it_has_doubled(path):
    parts = [SALES[:10], SALES[10:30], SALES[30:59], SALES[59:60]]
    assert [tuned_at(path, part) for part in parts] == [None, 30, 30, 60]
    assert tuned_at(path, SALES[60:], tune=False) == 60


def test_a_store_made_without_tuning_stays_so_until_asked(path):
    assert [tuned_at(path, SALES[:30], tune=False), tuned_at(path, SALES[30:99])] == [None, None]
    assert tuned_at(path, SALES[99:], tune=True) == 130


@pytest.mark.parametrize("given", [{}, {"metric": "euclidean", "standardize": False}])
def test_an_export_carries_the_tuning_and_what_the_user_gave(path, tmp_path, given):
    tables.add_table(path, SALES[:40], target="price", **given)
    tables.add_table(path, SALES[40:60])
    with knnstore.open(path) as store:
        tables.add_table(tmp_path / "copy", tables.export(store, tmp_path / "all.jsonl")[0])
        with knnstore.open(tmp_path / "copy") as copy:
            assert copy.info()["given"] == store.info()["given"] == list(given)
            assert copy.tuning == store.tuning
            np.testing.assert_array_equal(*(tables.predict_table(each, SALES[:9]) for each in (copy, store)))


def test_a_store_is_tuned_again_when_as_many_rows_were_replaced(path):
    sales = SALES.assign(id=range(130))
    tables.add_table(path, sales, target="price", id="id")
    swapped = sales.rename(columns={"area": "noise", "noise": "area"})
    for part in swapped[:65], swapped[65:]:
        tables.add_table(path, part, upsert=True)
    with knnstore.open(path) as store:
        assert next(iter(store.tuning.columns)) == "noise"


def test_the_tuning_in_an_export_gives_way_to_the_settings_of_the_new_store(path, tmp_path):
    def restored(name, **options):
        tables.add_table(tmp_path / name, tmp_path / "all.jsonl", **options)
        with knnstore.open(tmp_path / name) as copy:
            return copy.tuning

    assert tuned_at(path, SALES[:40])
    with knnstore.open(path) as store:
        tables.export(store, tmp_path / "all.jsonl")
    assert restored("cosine", metric="cosine").metric == "cosine"
    assert restored("weighted", feature_weights=[0, 1]).columns == {}
    assert restored("plain", metric="cosine", tune=False) is None


def test_a_column_that_gives_the_target_away_is_named(path):
    notes = tables.add_table(path, SALES.assign(tax=SALES.price * 0.02), target="price").notes
    assert [note.split()[0] for note in notes if "gives the target away" in note] == ["'tax'"]


def test_rounded_measurements_from_zero_are_quantities(path):
    degrees = np.clip(95 - rng.gamma(4, 8, 2000), 0, 95).round().astype(int)
    tables.add_table(path, pd.DataFrame({"x": rng.normal(size=2000), "t": degrees}), target="t", tune=False)
    with knnstore.open(path) as store:
        assert tables.infer_task(store)[0] == "regress"


def test_quoted_fractions_are_quantities(path):
    tables.add_table(path, SALES.astype(str), target="price", tune=False)
    with knnstore.open(path) as store:
        assert store.info()["targets"] == "float"


def dated_vectors(path, cells, **options):
    tables.add_table(path, pd.DataFrame({"date": cells, "y": np.arange(len(cells)) / 2}), target="y", **options)
    with knnstore.open(path) as store:
        return store.get(store.ids()).vectors


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%d-%b-%y", "%d %B %Y", "%b %d, %Y",
        "%A, %B %d, %Y", "%Y%m%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S+02:00", "%m/%d/%Y %I:%M %p", "%Y%m%dT%H%M%S",
        "%a, %d %b %Y %H:%M:%S GMT",
    ],
)  # fmt: skip
def test_each_spelling_equals_the_typed_dates(tmp_path, spelling):
    typed = MOMENTS if "%M" in spelling else MOMENTS.dt.date
    vectors = dated_vectors(tmp_path / "text", MOMENTS.dt.strftime(spelling))
    np.testing.assert_allclose(vectors, dated_vectors(tmp_path / "typed", typed), atol=1e-9)
    assert vectors.shape[1] == (7 if "%M" in spelling else 5)
    assert int(vectors[0, 0]) == (MOMENTS[0] - pd.Timestamp(0)).days


@pytest.mark.parametrize(
    ("cells", "parts"),
    [
        (["08:15", "5:30 PM", None], ["hour"]),
        (["2020-01", "2020-02", "March 2020"], ["trend", "season"]),
        (["2019-01-01", "2020-01-01"], ["trend"]),
        (["1.2.10", "1.2.11", "1.2.10"], []),
    ],
)
def test_only_the_parts_that_vary_become_coordinates(path, cells, parts):
    dated_vectors(path, cells)
    with knnstore.open(path) as store:
        assert tables.schema_of(store).features[0].parts == parts


def test_dates_in_doubt_are_refused(path):
    with pytest.raises(knnstore.InputError, match="--dates dmy"):
        dated_vectors(path, ["01/02/2020", "03/04/2020"])
    with pytest.raises(knnstore.InputError, match="'soon' is no date"):
        dated_vectors(path, ["2020-01-02", "2020-03-04", "soon"])
    days = dated_vectors(path, ["01/02/2020", "03/02/2020"], reading=tables.Reading(dates="dmy"))[:, 0]
    assert days[1] - days[0] == 2
    with knnstore.open(path) as store:
        assert tables.encode_table(store, pd.DataFrame({"date": ["05/02/2020"]}))[0, 0] == days[0] + 4
        with pytest.raises(knnstore.InputError, match="row 1, column 'date'"):
            tables.encode_table(store, pd.DataFrame({"date": ["02/13/2020"]}))


def test_a_date_alone_predicts_the_seasons_and_weekends_of_next_year(path):
    days = pd.Series(pd.date_range("2020-01-01", "2023-12-31", freq="2D"))
    truth = 10 * np.sin(days.dt.day_of_year / 58.1) + 4 * (days.dt.day_of_week > 4) + days.index / 200
    frame = pd.DataFrame({"day": days.dt.strftime("%Y-%m-%d"), "sold": truth + rng.normal(0, 0.3, len(days))})
    is_past = days.dt.year < 2023
    tables.add_table(path, frame[is_past], target="sold")
    with knnstore.open(path) as store:
        assert np.abs(tables.predict_table(store, frame) - truth).groupby(is_past).mean().max() < 0.5
