from importlib.util import find_spec

import numpy as np
import pytest
from PIL import Image

from cosal_dask import detection
from cosal_dask.demo.scenes import write_collection
from cosal_dask.settings import Settings


@pytest.fixture(scope="session", autouse=True)
def needs_the_extra():
    if find_spec("torch") is None:
        pytest.skip("the semantic extra is not installed")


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
    """The one that `detect` uses, with the real default model."""
    return detection._analyser(Settings(method="semantic"), "cpu")
