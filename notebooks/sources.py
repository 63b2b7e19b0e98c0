"""The notebooks' data: from the folder `LOCKSTEP_DATA`, else the hub, else a stand-in.

Each function prints which of them it took.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import synthetic
from sklearn.datasets import load_digits

from jax_impl import data


def _read(read, title, folder, hub_id=None):
    """`read(source)` on the real data, or None if that is not at hand."""
    if root := os.environ.get("LOCKSTEP_DATA"):
        print(f"Data: {title}, from LOCKSTEP_DATA.")
        return read(Path(root, folder))
    if hub_id is None:
        return None
    try:
        found = read(hub_id)
    except OSError:
        print(f"The hub did not give {hub_id}.")
        return None
    print(f"Data: {title}, from {hub_id} on the hub.")
    return found


def _stand_in(what, value):
    print(f"Data: LOCKSTEP_DATA is not set, so this is a stand-in: {what}.")
    return value


def mnist():
    """The training and the test split, each as images of 28 by 28 and their labels."""

    def read(source):
        return data.load(source, "train"), data.load(source, "test")

    if found := _read(read, "MNIST (LeCun, Cortes and Burges)", "mnist", "ylecun/mnist"):
        return found
    digits = load_digits()
    x = np.pad(np.kron(digits.images / 16, np.ones((3, 3))), [(0,), (2,), (2,)]).astype(np.float32)
    splits = (x[:1500], digits.target[:1500]), (x[1500:], digits.target[1500:])
    return _stand_in("scikit-learn's 1,797 small digits, enlarged", splits)


def sst2():
    """The training and the validation split, each a table of `text` and `label`."""

    def read(source):
        return data.load_table(source, "train"), data.load_table(source, "validation")

    found = _read(read, "SST-2 (Socher et al. 2013)", "sst2", "SetFit/sst2")
    return found or _stand_in("synthetic reviews", _split(synthetic.reviews(1000), 800))


def adult():
    """The training and the test split of the census table, whose target is `income`."""

    def read(source):
        return data.load_table(source, "train"), data.load_table(source, "test")

    found = _read(read, "Adult (Becker and Kohavi, UCI)", "adult")
    return found or _stand_in("a synthetic census", _split(synthetic.census(6000), 4000))


def ligand_screen():
    """`ligand` and `stimulus`, then the activity of each transcription factor."""
    found = _read(data.load_table, "the ligand screen (Lauffenburger lab)", "ligand_screen")
    if found is not None:
        return found
    pairs = synthetic.pairs(ligand=50, stimulus=2)
    return _stand_in(
        "a synthetic screen", synthetic.responses(pairs, synthetic.names("factor", 74))
    )


def open_problems():
    """The training table, with synthetic targets in any case, and the rows to predict."""

    def read(source):
        tables = (data.load_table(source / name) for name in ("train_pairs.csv", "id_map.csv"))
        return *tables, (source / "genes.txt").read_text().split()

    title = "the pairs and gene names of Open Problems (Open Problems, Cellarity)"
    if not (found := _read(read, title, "op2")):
        known, wanted = _split(synthetic.pairs(cell_type=6, sm_name=146), 614)
        found = known, wanted.reset_index(names="id"), synthetic.names("gene", 2000)
        _stand_in("synthetic pairs and gene names", found)
    print("The targets are synthetic.")
    known, wanted, genes = found
    return synthetic.responses(known, genes), wanted


def statements():
    """A row for each customer and month, and whether the customer then defaulted."""
    wide = _read(data.load_table, "credit card defaults (Yeh and Lien, UCI)", "credit_default")
    if wide is None:
        return _stand_in("synthetic statements", synthetic.statements(6000))
    months = []
    for back, month in enumerate(pd.date_range("2005-04", "2005-09", freq="MS")[::-1], 1):
        columns = {
            "customer": wide["ID"],
            "month": month,
            "status": wide["PAY_0" if back == 1 else f"PAY_{back}"],
            "limit": wide["LIMIT_BAL"],
            "bill": wide[f"BILL_AMT{back}"],
            "paid": wide[f"PAY_AMT{back}"],
            "default": wide["default_payment_next_month"],
        }
        months.append(pd.DataFrame(columns))
    return pd.concat(months).sort_values(["customer", "month"], ignore_index=True)


def _split(table, rows):
    return table[:rows], table[rows:].reset_index(drop=True)
