import json

import numpy as np
import pytest
from PIL import Image

import cosal_dask as cd
from cosal_dask.cli import main
from cosal_dask.io.images.scaling import scale_mask
from cosal_dask.io.sources.choice import open_source
from cosal_dask.search.picture import draw_hits
from cosal_dask.store import NotInStoreError


def colours(ids):
    return [id.partition("/")[0] for id in ids]


@pytest.mark.parametrize("metric", [None, "chi2", lambda a, b: np.abs(a - b).sum()])
def test_a_new_image_finds_its_object_without_the_source(photo_store, scenes, metric):
    images, masks = scenes["red"]
    hits = cd.search_store(photo_store, images[5], 99, metric=metric)
    assert len(hits) == 15
    assert colours(hit.id for hit in hits[:5]) == ["red"] * 5
    assert [hit.distance for hit in hits] == sorted(hit.distance for hit in hits)
    for hit in hits[:5]:
        disc = scale_mask(masks["abcde".index(hit.id[4])], hit.mask.shape)
        assert (hit.mask & disc).sum() / (hit.mask | disc).sum() > 0.8
        assert np.abs(hit.thumbnail[disc].mean(axis=0) - (215, 40, 35)).max() < 15
        assert (hit.distance == hit.pair_distance) == bool(metric)


def test_the_pair_distance_is_that_of_the_two_alone(photo_store, scenes):
    images = scenes["red"][0]
    for hit in cd.search_store(photo_store, images[5], 3):
        alone = cd.robust_distance(images[5], images["abcde".index(hit.id[4])], method="fused")
        assert hit.pair_distance == pytest.approx(alone, abs=0.15)


def test_the_command_and_its_picture(photo_store, scenes, tmp_path, capsys):
    query, picture = tmp_path / "query.png", tmp_path / "hits.png"
    Image.fromarray(scenes["yellow"][0][2]).save(query)
    command = ["search", str(photo_store), str(query), "-k", "3"]
    for _ in range(2):
        assert main([*command, "--json", "--picture", str(picture)]) == 0
        hits = json.loads(capsys.readouterr().out)["hits"]
    assert hits[0]["id"] == "yellow/c.png"
    assert (np.abs(np.asarray(Image.open(picture), int) - (240, 220, 40)).max(2) < 25).sum() > 4000
    assert main(command) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split("\t")[2] for line in lines] == [hit["id"] for hit in hits]

    assert main([*command, "--picture", str(query)]) == 2
    assert main([*command, "-k", "0"]) == 2
    query.write_bytes(b"not a picture")
    assert main(command) == 1
    assert "query.png" in capsys.readouterr().err.splitlines()[-1]


def test_a_picture_inside_the_source_is_no_input(photo_store, scenes, tmp_path):
    image = scenes["red"][0][5]
    Image.fromarray(image).save(tmp_path / "a.png")
    draw_hits([image], cd.search_store(photo_store, image, 1), tmp_path / "hits.png", str(tmp_path))
    assert [item.id for group in open_source(tmp_path).groups() for item in group.items] == [
        "a.png"
    ]


def test_another_revisions_store_is_refused(photo_store, scenes, monkeypatch):
    monkeypatch.setattr(type(cd.open_store(photo_store)), "revision", "0")
    with pytest.raises(cd.CosalError, match="made with revision 0"):
        cd.search_store(photo_store, scenes["red"][0][5])


def test_an_engines_order_counts_only_if_it_knows_something(made):
    store = cd.open_store(made.fill(range(6)).location)
    plain = dict(cd.rerank(store, store.ids[0], store.ids[1:], keep=0))
    good = list(plain)
    good.insert(0, good.pop(5))  # a match that only the other engine sees
    assert cd.rerank(store, store.ids[0], good)[0][0] == good[0]
    assert dict(cd.rerank(store, store.ids[0], good[::-1])) == plain
    assert dict(cd.rerank(store, store.ids[0], np.random.default_rng(0).permutation(good))) == plain


def test_reranking_lists_of_ids(photo_store, scenes, tmp_path):
    store = cd.open_store(photo_store)
    Image.fromarray(scenes["white"][0][5]).save(file := tmp_path / "new.png")
    for query in ("white/a.png", scenes["white"][0][5], file, str(file)):
        assert colours(dict(cd.rerank(store, query, store.ids)))[:5] == ["white"] * 5
    others = [id for id in store.ids if id != "white/a.png"]
    assert cd.rerank(store, "white/a.png", others, keep=0) == store.neighbours("white/a.png", 99)
    assert list(dict(cd.rerank(store, "white/a.png", others, keep=1000))) == others
    assert cd.rerank(store, "white/a.png", []) == []

    mixed = ["y", "red/b.png", "x", "red/a.png"]
    with pytest.raises(NotInStoreError, match="no image 'y', 'x'"):
        cd.rerank(store, "red/a.png", mixed)
    with pytest.raises(NotInStoreError, match=r"no image 'red/z\.png'"):
        cd.rerank(store, "red/z.png", others)
    with pytest.raises(cd.CosalError, match="list of ids"):
        cd.rerank(store, "red/a.png", "red/b.png")
    found = cd.rerank(store, "red/a.png", mixed, unknown="last")
    assert list(dict(found)) == ["red/a.png", "red/b.png", "y", "x"]
    assert (found[0][1], found[-1][1]) == (0, np.inf)
