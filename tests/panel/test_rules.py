"""What every observed row keeps, fills keep."""

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

import kernmend as km
from kernmend._models.rules.projection import project
from kernmend._models.rules.relations import Relation
from kernmend._models.rules.search import find_rules
from kernmend._tables.kinds import as_typed_table
from kernmend.cli.entry import main
from kernmend.sklearn import MultiscaleImputer


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def holed(full, rng, share=0.2):
    return full.mask(rng.random(full.shape) < share)


def findings(table):
    typed = as_typed_table(table)
    return find_rules(typed, typed.table.values).findings(typed)


@pytest.mark.parametrize("decimals", [12, 1, 0])
def test_fahrenheit_follows_celsius_beyond_the_observed_range(rng, decimals):
    celsius = rng.uniform(5, 25, 60)
    table = pd.DataFrame({"c": celsius, "f": 1.8 * celsius + 32, "wind": rng.random(60)})
    table = table.round({"c": decimals, "f": decimals})
    table.loc[0, ["c", "f"]], table.loc[1, ["c", "f"]] = (39, np.nan), (np.nan, 14)
    filled, std = km.impute(table, return_std=True)
    slack = 0.01 if decimals else 0.6
    assert filled.f[0] == pytest.approx(102.2, abs=slack)
    assert filled.c[1] == pytest.approx(-10, abs=slack)
    assert std.f[0] < max(10.0**-decimals, 1e-9)
    assert km.impute(table, min_value=0).c[1] == 0


@pytest.mark.parametrize("dtype", ["float64", "Int64"])
def test_parts_add_up_to_their_total(rng, dtype):
    parts = pd.DataFrame(rng.gamma(0.7, [5, 20, 80], (100, 3)).round(), columns=list("abc"))
    full = parts.assign(total=parts.sum(axis=1), other=rng.integers(9, size=100)).astype(dtype)
    table = holed(full, rng)
    filled = km.impute(table)
    np.testing.assert_allclose(
        (filled.a + filled.b + filled.c - filled.total).astype(float), 0, atol=1e-9
    )
    assert (filled >= 0).all(axis=None)
    assert (filled.dtypes == dtype).all()
    assert findings(table)[3][0] == "'total' = 'a' + 'b' + 'c'"


@pytest.mark.parametrize("decimals", [15, 3])
def test_shares_sum_to_one_within_their_bounds(rng, decimals):
    table = holed(pd.DataFrame(rng.dirichlet([0.5] * 5, 120).round(decimals)), rng)
    filled = km.impute(table, max_value=1)[table.isna().any(axis=1)]
    np.testing.assert_allclose(filled.sum(axis=1), 1, atol=max(2 * 10.0**-decimals, 1e-12))
    assert (filled >= 0).all(axis=None)


def test_a_relation_is_found_in_a_wide_table_without_a_complete_row(rng):
    cells = rng.standard_normal((200, 60))
    cells[:, 50] = cells[:, 3] - 2 * cells[:, 20]
    assert set(findings(holed(pd.DataFrame(cells), rng))) == {3, 20, 50}


def test_two_totals_that_share_a_part_are_both_kept(rng):
    a, b, c = rng.random((3, 100))
    filled = km.impute(
        holed(pd.DataFrame({"a": a, "b": b, "c": c, "ab": a + b, "bc": b + c}), rng, 0.15)
    )
    np.testing.assert_allclose(filled.ab, filled.a + filled.b, atol=1e-9)
    np.testing.assert_allclose(filled.bc, filled.b + filled.c, atol=1e-9)


def test_no_discharge_comes_before_its_admission(rng):
    admitted = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(700, size=80), "D")
    stays = pd.to_timedelta(rng.geometric(0.3, 80), "D")
    full = pd.DataFrame(
        {"admitted": admitted, "discharged": admitted + stays, "age": rng.random(80)}
    )
    table = holed(full, rng)
    table.iloc[0, :2] = pd.Timestamp("2025-06-01"), pd.NaT
    filled = km.impute(table)
    assert (filled.discharged > filled.admitted).all()


@pytest.mark.parametrize("names", [["min", "mean", "max"], [0, 1, 2]])
def test_a_minimum_stays_below_its_maximum(rng, names):
    cells = np.sort(rng.exponential(size=(200, 3)) ** 2, axis=1) + rng.normal(0, 3, (200, 1))
    filled = km.impute(holed(pd.DataFrame(cells, columns=names), rng, 0.25))
    assert (np.diff(filled) >= 0).all()


@pytest.mark.parametrize("n_people", [4, 30])
@pytest.mark.parametrize("as_text", [False, True])
def test_names_follow_their_owner_or_stay_empty(rng, n_people, as_text):
    people = np.repeat(np.arange(n_people), 4)
    full = pd.DataFrame(
        {
            "customer_id": [f"C{k}" for k in people] if as_text else people + 100,
            "name": [f"Person {k}" for k in people],
            "contact": [f"p{k}@example.org" for k in people],
            "amount": rng.random(len(people)),
        }
    )
    table = full.copy()
    table.loc[[0, 1, 2, 3, 5, 10], ["name", "contact"]] = None
    filled = km.impute(table)
    assert filled.loc[:3, ["name", "contact"]].isna().all(axis=None)
    pd.testing.assert_frame_equal(filled[4:], full[4:])


def test_a_state_follows_its_city_and_an_unknown_city_is_still_filled(rng):
    cities = rng.integers(12, size=120)
    full = pd.DataFrame({"city": [f"c{k}" for k in cities], "state": [f"s{k % 3}" for k in cities]})
    table = full.assign(state=full.state.mask((cities == 0) | (np.arange(120) < 15)))
    filled = km.impute(table.assign(size=rng.random(120)))
    assert (filled.state == full.state)[cities != 0].all()
    assert filled.state.notna().all()


def houses(rng):
    area = np.where(rng.random(100) < 0.3, rng.integers(20, 90, 100), 0)
    grade = pd.Series(rng.choice(["fair", "good"], 100)).mask(area == 0)
    return pd.DataFrame({"pool_area": area, "grade": grade, "price": rng.random(100)})


def test_a_house_without_a_pool_gets_no_grade(rng):
    table = houses(rng)
    table.loc[table.pool_area.idxmax(), "grade"] = None
    model = km.fit(table)
    assert (model.impute().grade.isna() == (table.pool_area == 0)).all()
    assert "not applicable" in model.report().loc["grade"].to_string()


def test_a_transformer_leaves_no_hole_for_the_next_step(rng):
    table = houses(rng)
    table["grade"] = pd.Series(rng.random(100)).mask(table.pool_area == 0)
    assert np.isfinite(MultiscaleImputer().fit_transform(table)).all()


@pytest.mark.parametrize("forms", [["A", "B"], [0, 1], [0, 1, 2], [False, True]])
def test_a_question_that_one_form_left_out_is_filled(rng, forms):
    table = pd.DataFrame({"form": rng.choice(forms, 90), "q1": rng.random(90)})
    table["q2"] = (table.q1 + rng.random(90)).mask(table.form == forms[0])
    assert km.impute(table).q2.notna().all()


def test_a_plain_method_knows_no_rules(rng):
    assert km.impute(houses(rng), "mean").grade.notna().all()


@pytest.mark.parametrize("shape", [(6, 5), (12, 40), (40, 8), (300, 30)])
def test_chance_shows_no_rule(rng, shape):
    for cells in (
        rng.standard_normal(shape).round(1),
        rng.integers(3, size=shape),
        rng.poisson(0.1, shape),
        rng.standard_normal((shape[0], 1)) + 0.05 * rng.standard_normal(shape),
    ):
        assert not findings(holed(pd.DataFrame(cells), rng))


@pytest.mark.parametrize("load", [datasets.load_iris, datasets.load_wine, datasets.load_diabetes])
def test_ordinary_tables_show_no_rule(rng, load):
    assert not findings(holed(load(as_frame=True).frame, rng))


def test_a_file_keeps_a_sum_to_the_cent(rng, tmp_path):
    parts = pd.DataFrame(rng.gamma(2, 10, (150, 4)).round(2), columns=list("abcd"))
    holed(parts.assign(total=parts.sum(axis=1).round(2)), rng, 0.3).to_csv(
        tmp_path / "in.csv", index=False
    )
    assert main(["impute", str(tmp_path / "in.csv"), "-o", str(tmp_path / "out.csv")]) == 0
    filled = pd.read_csv(tmp_path / "out.csv")
    np.testing.assert_allclose(filled[list("abcd")].sum(axis=1), filled.total, atol=1e-9)


def test_a_new_customer_gets_their_own_name_and_level(rng):
    people = np.repeat(np.arange(10), 4)
    names, plans = [f"Person {k}" for k in people], np.array(["a", "b"])[people % 2]
    table = pd.DataFrame({"id": people, "name": names, "plan": plans, "amount": rng.random(40)})
    new = pd.DataFrame(
        {"id": [50, 50, 51], "name": [None, "Ada", None], "plan": [None, "c", "a"], "amount": 0.5}
    )
    filled = km.fit(table).impute(new)
    assert filled.name.fillna("").tolist() == ["Ada", "Ada", ""]
    assert filled.plan.tolist() == ["c", "c", "a"]


def test_a_rounded_total_is_not_solved_for_a_part_below_its_rounding(rng):
    legal = km.fit(rng.normal(0, 100, (30, 3)))._fitted.legal
    relation = Relation(np.arange(3), np.array([1, 1e-3, -1]), 0.0, noise=0.29, decimals=None)
    cells, holes = np.array([[10.4, 1, 10], [9, 1, 10]]), np.eye(3, dtype=bool)[[1, 0]]
    project(cells, np.ones((2, 3)), holes, [relation], [], legal)
    np.testing.assert_allclose(cells, [[10.4, 1, 10], [9.999, 1, 10]])


@pytest.mark.parametrize("n", [12, 40])
def test_columns_that_are_exact_lines_in_time_are_filled(n):
    full = np.arange(float(n))[:, None] * [1, 2, 3]
    table = full.copy()
    table[n // 2, 2] = np.nan
    np.testing.assert_allclose(km.impute(table), full, atol=1e-3)
