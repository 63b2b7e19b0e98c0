"""Synthetic data in the shapes of real data sets. No result on it says anything about those."""

import numpy as np
import pandas as pd


def names(kind, count):
    return [f"{kind} {number}" for number in range(count)]


def pairs(**counts):
    """Every combination of so many categories in each column, shuffled."""
    index = pd.MultiIndex.from_product([names(*item) for item in counts.items()], names=counts)
    return index.to_frame(index=False).sample(frac=1, random_state=0, ignore_index=True)


def responses(table, targets):
    """Adds targets made of six hidden programs: the product of a vector for each category."""
    rng = np.random.default_rng(0)
    programs = np.ones((len(table), 6))
    for _, column in table.items():
        ids, known = pd.factorize(column, sort=True)
        # Many categories, such as drugs, fall into four families. A few only scale the response.
        families = rng.normal(size=(4, 6))[np.arange(len(known)) % 4] if len(known) > 10 else 1
        programs *= (families + rng.normal(0, 0.3, (len(known), 6)))[ids]
    values = programs @ rng.normal(0, 0.4, (6, len(targets)))
    values += rng.normal(0, 0.3, values.shape)
    return table.join(pd.DataFrame(values.astype(np.float32), table.index, targets))


def reviews(count):
    """Short sentences that praise a film or damn it."""
    rng = np.random.default_rng(0)
    words = [["dull", "awful", "tedious", "clumsy"], ["great", "moving", "witty", "superb"]]
    labels = rng.integers(2, size=count)
    parts = rng.choice(["film", "plot", "cast", "ending", "score", "script"], count)
    texts = [f"the {p} is {rng.choice(words[n])}" for p, n in zip(parts, labels, strict=True)]
    return pd.DataFrame({"text": texts, "label": labels})


def census(count):
    """People whose income depends on their age, hours and education."""
    rng = np.random.default_rng(0)
    age, hours, level = rng.integers([18, 10, 0], [80, 70, 8], (count, 3)).T
    odds = level - 5 + (hours - 40) / 15 - ((age - 50) / 20) ** 2 + rng.logistic(size=count)
    return pd.DataFrame(
        {
            "age": age,
            "hours_per_week": hours,
            "education": np.array(names("level", 8))[level],
            "education_num": level,
            "occupation": rng.choice([*names("job", 5), None], count),
            "income": np.where(odds > 0, ">50K", "<=50K"),
        }
    )


def statements(customers):
    """Six months for each customer. Recent delays make a default likelier."""
    rng = np.random.default_rng(0)
    status = rng.normal(0, 0.8, (customers, 6)).cumsum(1).round().clip(-2, 8).astype(int)
    default = status[:, -2:].mean(1) - 2 + rng.logistic(size=customers) > 0
    limit = np.repeat(10_000.0 * rng.integers(1, 50, customers), 6)
    bill = (limit * rng.random(len(limit))).round()
    return pd.DataFrame(
        {
            "customer": np.repeat(np.arange(1, customers + 1), 6),
            "month": np.tile(pd.date_range("2005-04", periods=6, freq="MS"), customers),
            "status": status.ravel(),
            "limit": limit,
            "bill": bill,
            "paid": (bill * rng.random(len(limit))).round(),
            "default": np.repeat(default.astype(int), 6),
        }
    )


def plays(count):
    """Running plays, 22 rows each. The gain is twice the carrier's room, give or take."""
    rng = np.random.default_rng(0)
    line = [(-2, across) for across in (-7, -3.5, 0, 3.5, 7)]
    offense = [(-8, 0), (-6, 5), *line, (-2, 11), (-3, -13), (-3, -20), (-3, 19)]
    front = [(2, across) for across in (-7, -2.5, 2.5, 7)]
    defense = [*front, (7, -7), (7, 0), (7, 7), (4, -19), (4, 18), (14, -8), (14, 8)]
    places = rng.normal([*offense, *defense], 1.5, (count, 22, 2))
    places += rng.uniform([25, 25], [85, 28], (count, 1, 2))
    room = np.linalg.norm(places[:, 11:] - places[:, :1], axis=2).min(1)
    return pd.DataFrame(
        {
            "PlayId": np.repeat(np.arange(count), 22),
            "Player": np.tile(np.arange(22), count),
            "Team": np.tile(["carrier"] + 10 * ["offense"] + 11 * ["defense"], count),
            "X": places[..., 0].ravel(),
            "Y": places[..., 1].ravel(),
            "Yards": np.repeat(2 * room - 14 + rng.normal(0, 1, count), 22),
        }
    )
