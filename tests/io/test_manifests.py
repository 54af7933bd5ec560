import pyarrow as pa
import pyarrow.parquet
import pytest

from cosal_dask.errors import CosalError
from cosal_dask.io.loading import load
from cosal_dask.io.sources.choice import open_source
from tests.io.pictures import listing, plant

CLEAN = {"007": ["p/a.jpg", "p/é b.jpg"], "NA": ["p/a.jpg"]}


def manifest(tmp_path, content, name="m.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / name


@pytest.mark.parametrize(
    "text",
    [
        "path,group\np/a.jpg,007\np/a.jpg,NA\np/é b.jpg,007\n",
        "\ufeffPath;GROUP\r\np/a.jpg;007\r\np/a.jpg;NA\r\np/é b.jpg;007",
        "group\tnote\tpath\r007\t1,2\tp/a.jpg\rNA\t\tp/a.jpg\r007\t\tp/é b.jpg\r",
        "sep=;\npath;group\np/a.jpg;007\np/a.jpg;NA\np/é b.jpg;007\n",
        "Photos, May,,\n,,\n,path,group\n,p/a.jpg,007\n,,\n\n,p/a.jpg,NA,,\n,p/é b.jpg,007\n",
        '"path", "group"\n"./p/a.jpg", "007"\np\\a.jpg , NA \n"p//é b.jpg",007\n',
        "path,group\np/a.jpg,007\npath,group\np/a.jpg,007\np/a.jpg,NA\n{root}/p/é b.jpg,007\n",
    ],
    ids=["clean", "excel", "tabs", "sep", "title", "spelling", "joined"],
)
def test_tables_as_people_save_them(tmp_path, text):
    plant(tmp_path, "p/a.jpg", "p/é b.jpg")
    path = manifest(tmp_path, text.format(root=tmp_path), "m.CSV")
    assert listing(path) == CLEAN
    assert len(load(next(open_source(path).groups()).items, 8).pixels) == 2


def test_json_lines_keep_the_spelling_of_numbers(tmp_path):
    text = '{"path": "a", "group": 1.10, "id": 5}\n\n{"ID": "05", "Group": "007", "Path": "b"}\n'
    assert listing(manifest(tmp_path, text, "m.jsonl")) == {"007": ["05"], "1.10": ["5"]}


def test_an_accent_saved_two_ways_is_one_group_and_an_empty_id_column_is_none(tmp_path):
    assert listing(manifest(tmp_path, "path,group,id\na,é,\nb,e\u0301,\n")) == {"é": ["a", "b"]}


def test_parquet(tmp_path):
    groups = pa.array(["007", "NA", "007"]).dictionary_encode()
    table = pa.table({"Path": ["a", "a", "b"], "group": groups, "id": [10, 10, 9], "x": [[]] * 3})
    pyarrow.parquet.write_table(table, tmp_path / "m.parquet")
    assert listing(tmp_path / "m.parquet") == {"007": ["10", "9"], "NA": ["10"]}


def test_ids_find_their_files_again(tmp_path):
    source = open_source(manifest(tmp_path, "id,path,group\nSKU 1,p/a.jpg,g\nSKU 2,/b.jpg,g\n"))
    assert source.find("SKU 1").location == f"{tmp_path}/p/a.jpg"
    assert source.find("SKU 2").location == "/b.jpg"
    with pytest.raises(CosalError, match="SKU 3 is not in the manifest"):
        source.find("SKU 3")


def test_a_missing_file_is_skipped_until_it_appears(tmp_path):
    path = manifest(tmp_path, "path,group\na.jpg,g\n")
    [before] = open_source(path).groups()
    [skipped] = load(before.items, 8).skipped
    assert (skipped.cause, skipped.retry) == ("cannot read: no such file", True)
    plant(tmp_path, "a.jpg")
    assert next(open_source(path).groups()).items[0].version != before.items[0].version


def test_groups_are_optional_when_they_will_not_be_used(tmp_path):
    assert listing(manifest(tmp_path, "path\nb\na\n"), grouped=False) == {".": ["a", "b"]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.csv", "name,group\na,g\n", "'path' column; those found are: name, group"),
        ("m.csv", "", "'path' column"),
        ("m.csv", "path,gruop\na,g\n", "no 'group' column"),
        ("m.csv", "path,group\n", "no images found"),
        ("m.csv", "title\npath,group\na,g\nb,\n", "row 4 has no group"),
        ("m.csv", "path,group\n,g\n", "row 2 has no path"),
        ("m.csv", "path,group\na,b.jpg,g\n", "row 2 has more cells"),
        ("m.csv", 'path,group\na,"g\nb,g\n', "malformed"),
        ("m.csv", "path,group,Group\na,g,h\n", "two columns named 'group'"),
        ("m.csv", "path,group,id\na,g,1\nb,g,\n", "row 3: either every row"),
        ("m.csv", "path,group,id\na,g,1\nb,h,1\n", "id 1 stands for both a and b"),
        ("m.csv", "path,group\na,dogs\nb,Dogs\n", "'dogs' and 'Dogs' differ only"),
        ("m.csv", 'path,group\n"a,g\nb",g\n', "row 3 has a line break"),
        ("m.csv", "path,group\na,4.00638E+12\n", "spreadsheet has rounded"),
        ("m.csv", "path,group\né,g\n".encode("cp1252"), "not UTF-8"),
        ("m.tsv", "path\tgroup\na\tg\n".encode("utf-16"), "not UTF-8"),
        ("m.jsonl", '{"path": "a", "group": "g"}\n{"path": ', "row 2 is not one JSON object"),
        ("m.jsonl", '{"path": "a", "group": ["g"]}', "row 1 has a list"),
        ("m.parquet", "path,group\na,g\n", "not a readable Parquet file"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_cause(tmp_path, name, content, message):
    with pytest.raises(CosalError, match=message) as raised:
        listing(manifest(tmp_path, content, name))
    assert name in str(raised.value)
