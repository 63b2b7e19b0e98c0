import gzip
import io
import json

import datasets
import huggingface_hub
import numpy as np
import pandas as pd
import PIL.Image
import pytest

from jax_impl import data
from tests.support.agreement import assert_identical

CLEAN = """\
name,dose,count,day,control
"Café, free",0.25,1200,2024-01-05,True
b,-2.75,15,2024-02-17,False
c,,34000,2024-11-23,False
"""
TABLE = pd.DataFrame(
    {
        "name": ["Café, free", "b", "c"],
        "dose": [0.25, -2.75, np.nan],
        "count": [1200, 15, 34000],
        "day": pd.to_datetime(["2024-01-05", "2024-02-17", "2024-11-23"]).as_unit("us"),
        "control": [True, False, False],
    }
)
AS_SAVED = {
    "clean": CLEAN,
    "by Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "with tabs": TABLE.to_csv(sep="\t", index=False),
    "in Germany": TABLE.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y", index=False),
    "in America": TABLE.to_csv(date_format="%m/%d/%Y", index=False).replace("1200", '"1,200"'),
    "with named months": TABLE.to_csv(date_format="%d %b %Y", index=False),
    "under a title": "Doses, by day\nExported 2024,,,,\n\n" + CLEAN,
    "with Excel's hint": "sep=,\n" + CLEAN,
    "with empty rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "with dashes for units": CLEAN.replace("\n", "\n,-,-,,\n", 1),
    "with trailing commas": CLEAN.replace("\n", ",\n"),
    "with spaces": CLEAN.replace(",", ", ").replace(",  ", ", "),
    "with N/A and capitals": CLEAN.replace(",,", ",N/A,").replace("False", "FALSE"),
    "with loose accents": CLEAN.replace("é", "e\u0301"),
}


@pytest.fixture(autouse=True)
def _cache_in_a_temporary_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path_factory.mktemp("cache"))


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize("how", AS_SAVED)
def test_a_csv_reads_the_same_however_it_was_saved(saved, how):
    table = data.load_table(saved(AS_SAVED[how]))
    pd.testing.assert_frame_equal(table, TABLE, check_dtype=False, check_exact=True)


@pytest.mark.parametrize("word", ['a "b"', "a\nb", "a,b"])
def test_quoted_text_is_kept_far_down_a_file(saved, word):
    table = pd.DataFrame({"n": range(500), "word": ["plain"] * 499 + [word]})
    pd.testing.assert_frame_equal(data.load_table(saved(table.to_csv(index=False))), table)


def test_text_may_be_gzipped(saved):
    table = data.load_table(saved(gzip.compress(CLEAN.encode()), "table.csv.gz"))
    pd.testing.assert_frame_equal(table, TABLE)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,day\n1,01/02/2024\n", "column 'day' holds '01/02/2024'.*dayfirst="),
        ("a,day\n1,13/02/2024\n2,02/13/2024\n", "column 'day' mixes"),
        ("a,day\n1,2024-02-30\n", "column 'day'.*no real date"),
        ("a;size\nx;1.234\n", "column 'size' holds 1.234.*decimal="),
        ("a,b\n1,2\n3\n4,5\n", "line 3 has 1 fields"),
        ('a,b\n1,"2\n3,4\n', "line 2.*quote"),
        ('a,b\n0,0\n1,"2\n3,"4\n', "line 3.*quote"),
        ("a,a\n1,2\n", "two columns.*'a'"),
        ("1.5,2.5\n3.5,4.5\n", "add a header"),
        ("5.1,3.5,1.4,0.2,setosa\n4.9,3,1.4,0.2,setosa\n", "add a header"),
        ("1,2,3\n4,5,6\n", "add a header"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "sums the others"),
        ("a,b\n", "no rows"),
        ("", "empty"),
        ("a,b\né,1\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_an_ambiguous_or_broken_csv_is_refused_with_the_cause(saved, content, message):
    with pytest.raises(ValueError, match=f"table.csv.*{message}"):
        data.load_table(saved(content))


@pytest.mark.parametrize("header", ["land,2020,2021,2019", "gene,0,2,8", "0,1,2,3", "nm,9,7,5"])
def test_a_series_of_numbers_may_name_the_columns(saved, header):
    assert ",".join(data.load_table(saved(f"{header}\n4,1,5,9\n"))) == header


def test_options_settle_what_is_ambiguous(saved):
    path = saved("size;day\n1.234;01/02/2024\n")
    german = data.load_table(path, decimal=",", dayfirst=True)
    american = data.load_table(path, decimal=".", dayfirst=False)
    assert german.iloc[0].tolist() == [1234, pd.Timestamp("2024-02-01")]
    assert american.iloc[0].tolist() == [1.234, pd.Timestamp("2024-01-02")]


def test_codes_and_words_are_not_taken_for_numbers_or_gaps(saved):
    table = data.load_table(saved(f"zip,long,country\n007,{10**20 + 1},NA\n120,3,None\n5,4,FR\n"))
    assert table.iloc[0].tolist() == ["007", str(10**20 + 1), "NA"]


def test_a_stray_word_among_numbers_is_named(saved):
    with pytest.warns(UserWarning, match="column 'dose'.*'#DIV/0!'"):
        data.load_table(saved("dose,b\n1,a\n2,a\n#DIV/0!,a\n"))


@pytest.mark.parametrize("lines", [False, True])
def test_json_keeps_every_digit_and_infinity(saved, lines):
    rows = [{"x": 0.1 + 0.2}, {"x": np.inf}, {"x": np.nan}]
    text = "\n".join(map(json.dumps, rows)) if lines else json.dumps(rows, indent=1)
    assert_identical([0.1 + 0.2, np.inf, np.nan], data.load_table(saved(text, "rows.json"))["x"])


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "an object for each row"), ('{"a": 1}\n{"a":}', "line 2"), ('{"a": [1, 2]}', "records")],
)
def test_json_that_is_not_rows_is_refused(saved, content, message):
    with pytest.raises(ValueError, match=message):
        data.load_table(saved(content, "rows.jsonl"))


def test_load_finds_the_target_and_numbers_its_words_as_in_training(saved, tmp_path):
    saved("a,Label,b\n1,dog,2\n3,cat,4\n", "train.csv")
    saved("a,Label,b\n5,Dog,6\n", "test.csv")
    x, y = data.load(tmp_path)
    assert_identical(np.float32([[1, 2], [3, 4]]), x)
    assert y.tolist() == [1, 0]
    assert data.load(tmp_path, "test")[1].tolist() == [1]


def test_load_leaves_out_the_index_that_pandas_saves(saved):
    path = saved(pd.DataFrame({"a": [5, 6], "label": [0, 1]}).to_csv())
    with pytest.warns(UserWarning, match="column 'index' looks like an id"):
        assert data.load(path)[0].tolist() == [[5], [6]]


def test_load_takes_named_columns_and_columns_of_lists(saved):
    path = saved('{"v": [[1, 2]], "a": 5, "b": 6}\n{"v": [[3, 4]], "a": 7, "b": 8}', "rows.jsonl")
    as_parquet = saved(data.load_table(path).to_parquet(), "rows.parquet")
    for source in (path, as_parquet):
        x, y = data.load(source, target=["b", "a"], inputs="v")
        assert (x.tolist(), y.tolist()) == ([[[1, 2]], [[3, 4]]], [[6, 5], [8, 7]])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,b\n1,2\n", {}, "no column is evidently the target"),
        ("size,label\n1,2\n", {"inputs": "sise"}, "column 'sise' is missing.*'size'"),
        ("a,label\n1,2\n", {"inputs": ["a", "label"]}, "besides 'label'"),
        ("a,label\n1,2\n", {"split": "test"}, "no split 'test'; it has train"),
        ("a,label\n1,0\n,1\n", {}, "column 'a' has a gap at row 1"),
        ("a,label\n1,0\ninf,1\n", {}, "column 'a' is not finite at row 1"),
        ("a,label\nx,0\ny,1\n", {}, "column 'a' is not numeric"),
    ],
)
def test_load_names_the_column_that_it_cannot_use(saved, content, options, message):
    with pytest.raises(ValueError, match=message):
        data.load(saved(content), **options)


def encoded(pixels, kind="PNG"):
    file = io.BytesIO()
    PIL.Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


def save_images(path, files):
    columns = {"image": [{"bytes": file} for file in files], "label": range(len(files))}
    datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image()).to_parquet(path)
    return path


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("channels", [(), (3,), (4,)])
def test_images_come_out_as_they_went_in(tmp_path, channels, kind):
    # Smooth ones make PNG store a line relative to the one above.
    pixels = np.random.default_rng(0).integers(9, size=(7, 6, 5, *channels)).cumsum(2).cumsum(1)
    pixels = pixels.astype(np.uint8)
    save_images(tmp_path / "train.parquet", [encoded(image, kind) for image in pixels])
    x, y = data.load(tmp_path)
    assert_identical(pixels / np.float32(255), x)
    assert y.tolist() == list(range(7))


@pytest.mark.parametrize("odd", [encoded(np.zeros((3, 2), np.uint8)), b"no image"])
def test_an_image_unlike_the_others_is_named_by_row(tmp_path, odd):
    path = save_images(tmp_path / "a.parquet", [encoded(np.zeros((2, 2), np.uint8)), odd])
    with pytest.raises(ValueError, match=r"column 'image'.* at row 1"):
        data.load(path)


def test_a_folder_of_images_is_labelled_by_its_subfolders(tmp_path):
    for shade, name in enumerate(["cat", "dog"]):
        (tmp_path / "train" / name).mkdir(parents=True)
        image = encoded(np.full((2, 2), 255 * shade, np.uint8))
        (tmp_path / "train" / name / "1.png").write_bytes(image)
    x, y = data.load(tmp_path)
    assert x[:, 0, 0].tolist() == y.tolist() == [0, 1]


def test_a_hub_id_is_read_through_datasets(saved, tmp_path, monkeypatch):
    saved("a,label\n1,0\n2,1\n", "train.csv")
    builders = {"owner/name": datasets.load_dataset_builder(str(tmp_path))}
    monkeypatch.setattr(huggingface_hub, "dataset_info", lambda name, timeout: builders[name])
    monkeypatch.setattr(huggingface_hub, "is_offline_mode", lambda: False)
    monkeypatch.setattr(datasets, "load_dataset_builder", builders.get)
    assert [array.tolist() for array in data.load("owner/name")] == [[[1], [2]], [0, 1]]
    with pytest.raises(FileNotFoundError, match="the hub did not give"):
        data.load("owner/other")


def test_a_mistyped_path_gets_a_suggestion(saved):
    with pytest.raises(FileNotFoundError, match=r"did you mean 'table\.csv'"):
        data.load_table(saved(CLEAN).with_name("tabel.csv"))


def test_a_damaged_parquet_file_is_named(saved):
    with pytest.raises(ValueError, match=r"cut\.parquet could not be read"):
        data.load_table(saved(TABLE.to_parquet()[:-20], "cut.parquet"))


@pytest.mark.slow
def test_mnist_is_what_datasets_decodes(data_dir):
    x, y = data.load(data_dir / "mnist", "test")
    rows = datasets.load_dataset(str(data_dir / "mnist"), split="test")[:]
    assert_identical(np.stack(rows["image"]) / np.float32(255), x)
    assert y.tolist() == rows["label"]
