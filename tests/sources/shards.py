"""Collections as `webdataset`, `datasets` and other libraries write them."""

import zipfile

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import webdataset

datasets.disable_progress_bars()


def samples(photos):
    """(group, file name, bytes), shuffled, so that each group is scattered over the shards."""
    paths = sorted(photos.glob("*/*"))
    order = np.random.default_rng(0).permutation(len(paths))
    return [(paths[i].parent.name, paths[i].name, paths[i].read_bytes()) for i in order]


def write_tars(photos, folder, size=5):
    folder.mkdir(exist_ok=True)
    with webdataset.ShardWriter(str(folder / "%03d.tar"), maxcount=size, verbose=0) as writer:
        for group, name, content in samples(photos):
            stem, _, ending = name.partition(".")
            record = {"caption": "a disc", "listing": group, "width": 96}
            writer.write(
                {"__key__": f"{group}-{stem}", ending: content, "json": record, "txt": "hi"}
            )
    return folder


def write_hugging_face(photos, folder):
    (folder / "data").mkdir(parents=True)
    (folder / "README.md").write_text("A data set")
    groups, names, contents = zip(*samples(photos), strict=True)
    kinds = {"image": datasets.Image(), "label": datasets.ClassLabel(names=sorted(set(groups)))}
    images = [{"path": name, "bytes": c} for name, c in zip(names, contents, strict=True)]
    whole = datasets.Dataset.from_dict({"image": images, "label": groups}, datasets.Features(kinds))
    for number in range(2):
        whole.shard(2, number).to_parquet(folder / f"data/train-{number:05}-of-00002.parquet")
    return folder


def image_table(photos):
    """As img2dataset has it."""
    groups, names, contents = zip(*samples(photos), strict=True)
    keys = [f"{group}/{name}" for group, name in zip(groups, names, strict=True)]
    return pa.table(
        {"url": ["https://example.org/"] * len(keys), "key": keys, "label": groups, "jpg": contents}
    )


def write_parquet(photos, file, **options):
    pyarrow.parquet.write_table(image_table(photos), file, row_group_size=5, **options)
    return file


def write_zip(photos, file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("__MACOSX/a/._0.png", b"junk")
        for number, (group, name, content) in enumerate(samples(photos)):
            archive.writestr(f"{group}/{name}", content, zipfile.ZIP_DEFLATED * (number % 2))
    return file
