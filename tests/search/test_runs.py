"""TREC run files in, and out."""

import gzip

import ir_measures
import numpy as np
import pytest
from PIL import Image

import cosal_dask as cd
from cosal_dask.cli import main
from cosal_dask.search.trec import read_run, write_run

CLEAN = "007 Q0 b 2 0.5 run\n007 Q0 a 1 1.5 run\nq2 Q0 c 1 -3e-2 run\n"
COMMAS = CLEAN.replace(" ", ",")


def rerank(store, folder, text, *flags):
    (folder / "in.run").write_text(text, encoding="utf-8")
    files = [str(store), str(folder / "in.run"), "-o", str(folder / "out.run")]
    return main(["rerank", *files, *map(str, flags)])


def lines_for(rankings):
    return "".join(
        f"{query} Q0 {image} {rank} {-rank} other\n"
        for query, images in rankings.items()
        for rank, image in enumerate(images)
    )


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        CLEAN.replace(" ", " \t ").replace("\n", " \n\n"),
        CLEAN.replace(" ", "\t").replace(".", ","),
        CLEAN.replace(" ", ";").replace(".", ",").replace("\n", ";;\n;;;\n"),
        "Results of 3 May 2024\n\nqid,iter,docno,rank,score,tag\n" + COMMAS,
        "".join('"' + line.replace(" ", '","') + '"\n' for line in CLEAN.splitlines()),
        "# made by hand\n" + CLEAN.replace("Q0", "0").replace("q2", "# more\n\ufeffq2"),
        CLEAN.replace(" 2 ", " 1 "),
        CLEAN.replace("0.5", "9.5"),
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    (tmp_path / "run").write_bytes(text.encode())
    (tmp_path / "run.gz").write_bytes(gzip.compress(text.encode()))
    for name in ("run", "run.gz"):
        assert read_run(tmp_path / name) == {"007": ["a", "b"], "q2": ["c"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no line"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.encode("utf-16-le"), "not UTF-8"),
        (CLEAN.replace("b", "my b").encode(), "line 1 .* as %20"),
        (CLEAN.replace(" 0.5", "").encode(), "line 1 is not"),
        (CLEAN.replace("Q0 b", "b").encode(), "line 1 is not"),
        (CLEAN.replace("1.5", "nan").encode(), "line 2 is not"),
        (CLEAN.encode()[:-12], "line 3 is not"),
        (CLEAN.replace("b", "a").encode(), "query 007 lists a more than once"),
        (b"qid Q0 doc score rank tag\nq Q0 a 5 1 t\n", "line 1 is not"),
        (b"q 0 a 1\n", "line 1 is not"),
        (b"1.23457E+11,Q0,a,1,2,t\n", "a spreadsheet has rounded"),
    ],
)
def test_doubtful_files_are_refused(tmp_path, content, message):
    (tmp_path / "my.run").write_bytes(content)
    with pytest.raises(cd.CosalError, match=rf"my\.run: .*{message}"):
        read_run(tmp_path / "my.run")


@pytest.mark.parametrize("name", ["out.run", "out.run.gz"])
def test_evaluators_see_the_order_even_through_ties(tmp_path, name):
    images = ["a", "b", "c d", "e", "f", "g"]
    write_run(tmp_path / name, [("q 1", images, np.array([0, 0, 0.5, 0.5, np.inf, np.inf]))])
    run = list(ir_measures.read_trec_run(str(tmp_path / name)))
    for rank, image in enumerate(["a", "b", "c%20d", "e", "f", "g"], 1):
        scores = ir_measures.pytrec_eval.calc_aggregate(
            [ir_measures.RR], {"q%201": {image: 1}}, run
        )
        assert scores[ir_measures.RR] == 1 / rank


def test_a_poor_run_becomes_a_perfect_one(photo_store, tmp_path):
    ids = [id.replace(" ", "%20") for id in cd.open_store(photo_store).ids]
    mixed = sorted(ids, key=lambda id: id.partition("/")[2])
    assert rerank(photo_store, tmp_path, lines_for(dict.fromkeys(ids, mixed))) == 0
    qrels = {query: {id: int(id[0] == query[0]) for id in ids} for query in ids}
    before, after = (
        ir_measures.calc_aggregate([ir_measures.AP], qrels, ir_measures.read_trec_run(str(path)))
        for path in (tmp_path / "in.run", tmp_path / "out.run")
    )
    assert before[ir_measures.AP] < 0.5
    assert after[ir_measures.AP] == 1


def test_a_manifests_own_ids(made, tmp_path):
    images = {"SKU 1": [0, 0], "007": [50, 0], "50%20off": [9, 0], "50 off": [99, 0], "é": [70, 0]}
    made.put({"g": images})
    rows = [
        f"SKU 1\tQ0\t{id}\t1\t1\tmy engine\n" for id in ["e\u0301", "007", "50%20off", "SKU%201"]
    ]
    assert rerank(made.location, tmp_path, "".join(rows)) == 0
    assert read_run(tmp_path / "out.run") == {"SKU%201": ["SKU%201", "50%20off", "007", "e\u0301"]}


def test_unknown_ids_are_named_and_kept(photo_store, scenes, tmp_path, capsys):
    (queries := tmp_path / "queries").mkdir()
    Image.fromarray(scenes["white"][0][5]).save(queries / "new one.png")
    (queries / "torn.png").write_bytes(b"\x89PNG")
    images = ["gone.png", "red/a.png", "white\\c.png", "7"]
    text = lines_for(
        dict.fromkeys(["new%20one.png", "new%20one", "torn", "red/b.png", "who"], images)
    )
    assert rerank(photo_store, tmp_path, text, "--queries", queries) == 3
    white_first = ["white\\c.png", "red/a.png", "gone.png", "7"]
    assert read_run(tmp_path / "out.run") == {
        "new%20one.png": white_first,
        "new%20one": white_first,
        "torn": images,
        "red/b.png": ["red/a.png", "white\\c.png", "gone.png", "7"],
        "who": images,
    }
    errors = capsys.readouterr().err
    assert all(name in errors for name in ("image gone.png", "image 7", "Query torn", "Query who"))


def test_nothing_is_written_if_nothing_can_be_reranked(photo_store, tmp_path, capsys):
    assert rerank(photo_store, tmp_path, CLEAN) == 1
    assert "such as a; its ids are like red/a.png" in capsys.readouterr().err
    text = lines_for({"q": ["red/a.png"]})
    assert rerank(photo_store, tmp_path, text) == 1
    assert "--queries" in capsys.readouterr().err
    assert rerank(photo_store, tmp_path, text, "-o", tmp_path / "in.run") == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == [text]


@pytest.mark.parametrize("name", ["out.run", "out.run.gz"])
def test_the_output_replaces_only_a_run_of_ours(photo_store, tmp_path, name):
    given, output = tmp_path / "in.run", tmp_path / name
    given.write_text(lines_for({"red/a.png": ["red/e%20é.png", "lost", "gone"]}), "utf-8")
    output.touch()
    for _ in range(2):
        assert cd.rerank_run(photo_store, given, output).queries == 1
    other = CLEAN.encode()
    for theirs in (other, gzip.compress(other), output.read_bytes() + other, b"\x1f\x8b junk"):
        output.write_bytes(theirs)
        with pytest.raises(cd.CosalError, match="is not a run file that cosal wrote"):
            cd.rerank_run(photo_store, given, output)
        assert output.read_bytes() == theirs
