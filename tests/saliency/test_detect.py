import numpy as np

import cosal_dask as cd
from cosal_dask.analysis.synthetic import disc_scenes


def test_a_reader_may_reuse_its_buffer_for_each_image():
    scenes = disc_scenes(12, 128, seed=0)[0]

    def read():
        buffer = np.empty_like(scenes[0])
        for scene in scenes:
            buffer[:] = scene
            yield buffer

    assert np.array_equal(cd.detect(read(), "single").images, scenes)
