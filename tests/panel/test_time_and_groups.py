"""Fills that use the rows of the same group, and of nearby times."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import kernmend as km
from kernmend._core.resources import Resources
from kernmend._models.panel.fitting import fit_panel
from kernmend._models.panel.held_out import hide_like
from kernmend._models.panel.search import find_structure
from kernmend._tables.kinds import as_typed_table
from kernmend.cli.entry import main
from kernmend.sklearn import MultiscaleImputer
from workloads.panels import drifting, interpolated, panel, panel_case, panel_error

FULL = drifting(8, 20, 2)
X, MEASURED = panel_case(FULL, "unit", "day")
LINE_ERROR = panel_error(interpolated(X, "unit", "day", MEASURED), X, FULL, MEASURED)


def error(filled):
    """As a share of the error of straight lines."""
    cells = pd.DataFrame({name: np.asarray(filled[name]) for name in MEASURED})
    return panel_error(cells, X, FULL, MEASURED) / LINE_ERROR


def panel_of(table, **keys):
    typed = as_typed_table(table)
    return fit_panel(typed, typed.table.values, Resources.of(0), **keys)


@pytest.mark.parametrize("countries", ["United States", None])
def test_the_last_population_is_near_the_one_before(countries):
    full = panel("gapminder")[0].astype({"pop": float})
    holes = (full.year == 2007) & ((full.country == countries) | (countries is None))
    filled = km.impute(full.assign(pop=full["pop"].mask(holes)))
    ratios = filled["pop"][holes] / full["pop"][holes]
    assert ratios.between(0.8, 1.25).all()
    assert np.median(np.abs(ratios - 1)) < 0.03


DATES = pd.Timestamp("2024-01-01") + pd.to_timedelta(X.day, "D")


@pytest.mark.parametrize(
    "table",
    [
        X,
        X.set_index(["unit", "day"]),
        X.set_index("unit"),
        X.drop(columns="day").set_index(DATES.rename(None)),
        X.assign(day=DATES.dt.tz_localize("Europe/Berlin")),
        X.assign(day=DATES.dt.strftime("%Y-%m-%d")),
        X.assign(day=DATES.dt.to_period("D")),
        X.rename(columns={"unit": "a", "day": "b"}),
        X.assign(unit=X.unit.str[1:].astype(int) // 4, item=X.unit.str[1:].astype(int) % 4).astype(
            {"unit": str, "item": str}
        ),
        X.assign(year=2020 + X.day // 12, month=1 + X.day % 12).drop(columns="day"),
        pl.DataFrame(X.to_dict("list"), nan_to_null=True),
    ],
)
def test_keys_are_found_by_default(table):
    assert error(km.impute(table)) < 1.1


def test_keys_are_found_in_an_array_and_named_by_position():
    array = X.assign(unit=X.unit.str[1:].astype(int)).to_numpy(float)
    for keys in ({}, {"group": 0, "time": 1}):
        assert error(pd.DataFrame(km.impute(array, **keys), columns=X.columns)) < 1.1


def test_none_turns_the_keys_off():
    assert error(km.impute(X, group=None, time=None)) > error(km.impute(X))
    assert not km.fit(X, group=None, time=None).report().found.str.contains("day").any()


def test_the_order_of_rows_does_not_matter():
    shuffled = km.impute(X.sample(frac=1, random_state=0)).sort_index()
    pd.testing.assert_frame_equal(shuffled, km.impute(X))


def test_a_date_index_informs_a_single_series_with_a_season():
    rng, steps = np.random.default_rng(0), np.arange(140)
    truth = np.array([0, 5, 1, 6, 2, 9, -4])[steps % 7] + 0.05 * steps
    sales = pd.DataFrame({"sales": truth + 0.2 * rng.standard_normal(140)})
    sales.index = pd.date_range("2024-01-01", periods=140)
    sales.iloc[[20, 60, 61, 62, 63, 139]] = np.nan
    assert np.abs(km.impute(sales).sales - truth).max() < 1


def test_uneven_and_repeated_times():
    rng = np.random.default_rng(0)
    times = rng.permutation(np.repeat(30 * rng.random(60), 2))
    table = pd.DataFrame({"time": times, "y": np.sin(times) + 0.05 * rng.standard_normal(120)})
    table.loc[:19, "y"] = np.nan
    assert np.abs(km.impute(table).y - np.sin(times))[:20].mean() < 0.12


def test_repeated_measurements_need_no_time():
    rng, patients = np.random.default_rng(0), np.repeat(np.arange(30), 4)
    full = pd.DataFrame(
        {
            "patient_id": patients,
            "weight": rng.normal(70, 15, 30)[patients] + rng.standard_normal(120),
            "height": rng.normal(170, 10, 30).round(1)[patients],
            "blood": rng.choice(["A", "B", "O"], 30)[patients],
        }
    )
    table = full.copy()
    table.iloc[::4, 1:] = None
    filled = km.impute(table)
    assert (filled.weight - full.weight)[::4].abs().mean() < 1.5
    pd.testing.assert_frame_equal(filled[["height", "blood"]], full[["height", "blood"]])


def test_a_category_that_persists_is_carried_on():
    plans = np.random.default_rng(0).choice(["a", "b", "c", "d"], 16).repeat(10)
    table = FULL.assign(plan=pd.Series(plans).mask(FULL.day.isin([3, 16])))
    assert (km.impute(table).plan == plans).all()


def test_deviations_hold_the_truth_and_grow_within_a_gap():
    full = drifting(10, 60, 2)
    table, measured = panel_case(full, "unit", "day", "gaps")
    filled, std = km.impute(table, return_std=True)
    holes = table[measured].isna()
    inside = (filled[measured] - full[measured]).abs() < 1.96 * std[measured]
    assert 0.85 < inside.to_numpy()[holes].mean() < 0.995
    middle, edge = (std.x0[holes.x0 & (table.day % 5 == k)].median() for k in (0, 3))
    assert middle > 1.1 * edge


def test_new_rows_use_the_fitted_rows_of_their_group():
    model = km.fit(FULL[FULL.day < 19])
    last = FULL[FULL.day == 19]
    filled = model.impute(last.assign(x0=np.nan, x1=np.nan))
    assert (filled.x0 - last.x0).abs().mean() < 2.5


def test_rows_of_an_unseen_group_use_each_other():
    model = km.fit(X)
    new = pd.DataFrame({"unit": "new", "day": [0, 1, 2], "x0": [14, np.nan, 15], "x1": np.nan})
    filled = model.impute(new)
    assert filled.x0[1] == pytest.approx(14.5, abs=0.5)
    assert filled.x1.notna().all()


def test_the_fitted_rows_get_the_same_fills_as_new_ones():
    imputer = MultiscaleImputer(group="unit", time="day").set_output(transform="pandas")
    filled = imputer.fit_transform(X)
    assert error(filled) < 1.1
    np.testing.assert_allclose(imputer.transform(X)[MEASURED], filled[MEASURED])


def test_with_past_only_a_later_value_changes_no_earlier_fill():
    table = X.assign(plan=pd.Series(np.repeat(list("abcd") * 4, 10)).mask(X.x0.isna()))
    model = km.fit(table[table.day < 10], past_only=True)
    new = table[table.day >= 10]
    changed, later = new.copy(), new.day > 14
    changed.loc[later, MEASURED], changed.loc[later, "plan"] = 30.0, "a"
    pd.testing.assert_frame_equal(
        model.impute(changed)[~later], model.impute(new)[~later], check_exact=True
    )


def test_with_past_only_a_fill_does_not_foresee_a_jump():
    table = FULL.assign(x0=FULL.x0 + 20 * (FULL.day >= 10))
    table.loc[before := FULL.day.isin([8, 9]) & (FULL.unit == "u0"), "x0"] = np.nan
    assert (km.impute(table, past_only=True).x0 - FULL.x0)[before].abs().max() < 4


def test_rows_without_a_key_are_filled_too():
    table = X.assign(unit=X.unit.mask(X.index == 5), day=X.day.mask(X.index == 30))
    table.loc[[5, 30], "x0"] = np.nan
    assert km.impute(table)[MEASURED].notna().all(axis=None)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"group": "units"}, "group names 'units', which is no column"),
        ({"time": 7}, "time names 7, which is no column"),
        ({"time": "unit"}, "'unit', cannot be ordered: row 0 holds 'u0'"),
        ({"group": "day", "time": "day"}, "both the group and the time"),
        ({"time": None, "past_only": True}, "past_only needs a time"),
        ({"method": "knn", "group": "unit"}, "group"),
    ],
)
def test_keys_that_cannot_serve_are_refused(keys, message):
    with pytest.raises(ValueError, match=message):
        km.impute(X, **keys)


def test_new_rows_must_have_the_index_level():
    model = km.fit(X.set_index(["unit", "day"]))
    with pytest.raises(ValueError, match="lack the index level"):
        model.impute(X[MEASURED])


def test_unrelated_rows_make_no_panel():
    rng = np.random.default_rng(0)
    table = X.assign(x0=rng.standard_normal(160), x1=rng.standard_normal(160))
    assert panel_of(table) is None
    assert panel_of(pd.DataFrame(np.sort(rng.standard_normal((160, 3)), axis=0))) is None


def test_a_group_must_beat_the_commonest_level():
    """Similar rows guess a noisy category badly, so even a useless group's vote beats them."""
    rng = np.random.default_rng(0)
    age, z = rng.integers(20, 50, 2500), rng.standard_normal(2500)
    table = pd.DataFrame({"age": age, "z": z, "y": 0.05 * age + rng.standard_normal(2500)})
    for name in "pqrs":
        is_rare = rng.random(2500) < 0.3 + 0.06 * z.clip(-1, 1)
        table[name] = pd.Series(np.where(is_rare, "b", "a")).mask(rng.random(2500) < 0.2)
    typed = as_typed_table(table)
    assert find_structure(typed, "auto", "auto", False) is not None
    assert panel_of(table) is None


@pytest.mark.parametrize("labels", [["a", "b", "c"], [1, 2, 3]])
def test_a_few_treatments_are_no_panel_whatever_their_name(labels):
    rng, arms = np.random.default_rng(0), np.arange(90) % 3
    table = pd.DataFrame({"group": np.array(labels)[arms], "y": 3 * arms + rng.random(90)})
    assert panel_of(table) is None
    assert panel_of(table, group="group") is not None


def visits():
    rng, who = np.random.default_rng(0), np.repeat(np.arange(40), 4)
    seen = pd.Timestamp("2021") + pd.to_timedelta(rng.integers(900, size=160), "D")
    full = pd.DataFrame({"mrn": [f"P{k}" for k in who], "who": [f"Ann {k}" for k in who]})
    full = full.assign(seen=seen, out=seen + pd.to_timedelta(rng.integers(1, 8, 160), "D"))
    return full.assign(
        cm=rng.normal(170, 9, 40).round()[who], kg=rng.normal(75, 14, 40)[who] + rng.random(160)
    )


def test_a_discharge_stays_near_its_admission():
    table = visits()
    table.loc[::5, "out"] = pd.NaT
    for filled in (km.impute(table), *km.multiple_impute(table, 1)):
        assert (filled.out - filled.seen).dt.days.between(0, 20).all()


def test_a_patient_who_was_never_measured_has_one_height_and_no_other_name():
    table = visits()
    table.loc[:3, ["cm", "who"]] = None
    for filled in (km.impute(table), *km.multiple_impute(table, 1)):
        assert filled.cm[:4].nunique(dropna=False) == 1
        assert 140 < filled.cm[0] < 200
        assert filled.who[:4].isna().all()


def test_held_out_cells_come_in_runs_like_the_gaps():
    holes = np.zeros((1000, 2), bool)
    holes[100:110] = True
    hidden = hide_like(holes, np.random.default_rng(0))
    assert (hidden[:, 0] == hidden[:, 1]).all()
    assert hidden[:, 0].sum() / np.sum(np.diff(hidden[:, 0].astype(int)) == 1) > 8


def test_draws_vary_as_the_series_does_and_together_within_a_gap():
    table = FULL.copy()
    table.loc[5:10, MEASURED] = np.nan
    model = km.fit(table)
    mean, std = model.impute().x0[7], np.sqrt(2 * 3 * 4 / 7)  # of a Brownian bridge
    draws = np.array([each.x0[7:9] for each in model.multiple_impute(40)])
    assert abs(draws[:, 0].mean() - mean) < 0.6 * std
    assert 0.6 < draws[:, 0].std() / std < 1.6
    assert np.corrcoef(draws.T)[0, 1] > 0.4


def test_the_report_says_what_was_used():
    assert "follows 'day' within each 'unit'" in km.fit(X).report().loc["x0"].to_string()


def test_a_saved_model_keeps_its_keys(tmp_path):
    model = km.fit(X)
    model.save(tmp_path / "model.npz")
    new = X[X.day == 19].assign(day=20, x0=np.nan)
    pd.testing.assert_frame_equal(km.load(tmp_path / "model.npz").impute(new), model.impute(new))


@pytest.mark.parametrize("flags", [[], ["--group", "unit", "--time", "day"], ["--past-only"]])
def test_the_command_says_what_it_used(tmp_path, capsys, flags):
    X.to_csv(source := tmp_path / "in.csv", index=False)
    assert main(["impute", str(source), "-o", str(tmp_path / "out.csv"), *flags]) == 0
    assert "group 'unit' and time 'day'" in capsys.readouterr().err
    assert error(pd.read_csv(tmp_path / "out.csv")) < (2 if "--past-only" in flags else 1.1)
