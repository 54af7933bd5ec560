import numpy as np
import pytest
from PIL import Image

import cosal_dask as cd
from tests.pipeline.conftest import client  # noqa: F401
from tests.semantic.conftest import collection, scenes  # noqa: F401

HALVES = {"dahlia": np.s_[:, :224], "espresso": np.s_[:, 224:]}


@pytest.fixture(scope="session")
def pairs(scenes):  # noqa: F811
    """Three pictures of 448 x 224, each with a dahlia on the left and a cup on the right."""
    return [np.hstack([scenes[name][0][view] for name in HALVES]) for view in (0, 2, 3)]


@pytest.fixture(scope="session")
def share_of(scenes):  # noqa: F811
    def shares(mask, view):
        return [mask[half][scenes[name][1][view]].mean() for name, half in HALVES.items()]

    return shares


@pytest.fixture
def job(pairs, scenes, client, tmp_path):  # noqa: F811
    """Runs a source of the `pairs`, under awkward names, and of two badges."""
    named = {f"=both/<b>{n},é.png": pair for n, pair in enumerate(pairs)}
    named |= {f"badge/{n}.png": scenes["badge"][0][n] for n in (0, 2)}
    for id, pixels in named.items():
        (tmp_path / "photos" / id).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / "photos" / id)

    def run(**options):
        return cd.run(
            tmp_path / "photos", tmp_path / "store", client=client, progress=False, **options
        )

    return run
