import shutil

import numpy as np
import pytest
from PIL import Image

from cosal_dask.analysis.analyser import Analyser
from cosal_dask.demo.scenes import write_collection
from cosal_dask.saliency.semantic.model import open_model
from cosal_dask.settings import Settings


@pytest.fixture(scope="session")
def collection(tmp_path_factory):
    folder = tmp_path_factory.mktemp("collection")
    write_collection(folder / "photos", folder / "masks")
    return folder


@pytest.fixture(scope="session")
def scenes(collection):
    """For each of the demo's objects, its pictures and its masks at the working size."""

    def read(kind, name):
        paths = sorted((collection / kind / name).iterdir())
        return np.stack([Image.open(path).resize((224, 224), Image.BOX) for path in paths])

    names = ("dahlia", "espresso", "badge")
    return {name: (read("photos", name), read("masks", name) > 127) for name in names}


@pytest.fixture(scope="session")
def analyser():
    """With the real default model."""
    return Analyser(Settings())


@pytest.fixture
def local_copy(tmp_path):
    (folder := tmp_path / "model").mkdir()
    for path in open_model(Settings().model).folder.iterdir():
        if path.suffix == ".json":
            shutil.copyfile(path, folder / path.name)
        else:
            (folder / path.name).symlink_to(path.resolve())
    return folder
