import numpy as np
import pytest
from PIL import Image

import cosal_dask as cd
from cosal_dask.analysis.synthetic import disc_scenes
from tests.pipeline.conftest import client  # noqa: F401
from tests.search.vector_stores import VectorStore

COLOURS = {"red": (215, 40, 35), "yellow": (240, 220, 40), "white": (245, 245, 245)}


@pytest.fixture
def made(tmp_path):
    return VectorStore(tmp_path / "out.zarr")


@pytest.fixture(scope="session")
def scenes():
    """For each colour, six discs and their masks. All colours have the same six backgrounds."""
    return {name: disc_scenes(6, 96, 1, colour) for name, colour in COLOURS.items()}


@pytest.fixture(scope="session")
def photo_store(scenes, client, tmp_path_factory):  # noqa: F811
    """A fused store of five discs of each colour, whose source is gone. Do not change it."""
    folder = tmp_path_factory.mktemp("discs")
    for name, (images, _) in scenes.items():
        (folder / "photos" / name).mkdir(parents=True)
        for number, image in zip(["a", "b", "c", "d", "e é"], images, strict=False):
            Image.fromarray(np.ascontiguousarray(image)).save(
                folder / f"photos/{name}/{number}.png"
            )
    cd.run(folder / "photos", folder / "out.zarr", "fused", client=client, progress=False)
    (folder / "photos").rename(folder / "moved")
    return folder / "out.zarr"
