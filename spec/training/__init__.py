"""Everything in `fit` that is not mathematics, written once for both frameworks."""
