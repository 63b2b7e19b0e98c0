"""Synthetic tables, in few shapes, since each shape compiles a program."""

import numpy as np
import pandas as pd

import spec

QUICK = {"hidden": (8,), "recipe": spec.Recipe(optimizer=spec.Adam(lr=0.03), epochs=150)}


def shops(rows=60, seed=0):
    """A table with a category and a number with gaps, and a target that depends on both."""
    rng = np.random.default_rng(seed)
    city, size = np.arange(rows) % 3, rng.normal(50, 10, rows)
    table = pd.DataFrame({"city": np.array(["Lyon", "Oslo", "Rome"])[city], "size": size})
    table.loc[::10, "size"] = np.nan
    return table, pd.Series(100.0 * city + size, name="sales")


def statements(customers=5):
    """Customer c has c + 1 statements, shuffled, and `balance` counts them in date order."""
    rows = [
        (f"c{c}", f"2024-{month + 1:02}-15", "AB"[month % 2], float(month), c % 2)
        for c in range(customers)
        for month in range(c + 1)
    ]
    table = pd.DataFrame(rows, columns=["customer", "date", "plan", "balance", "default"])
    return table.sample(frac=1, random_state=0)


def plays(count=3, players=22):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "PlayId": np.arange(count).repeat(players),
            "Team": np.resize(["home", "away"], count * players),
            "X": rng.uniform(10, 110, count * players),
            "Y": rng.uniform(0, 53, count * players),
        }
    )
