"""Generated videos whose right answers are known."""

from fractions import Fraction
from functools import cache

import av
import cv2
import numpy as np
from skimage import data


def write_video(
    path, frames, codec="libx264", *, options=None, times=None, prepare=None, **opening
):
    """`times` are in milliseconds; `prepare` may change the stream before the first frame."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", **opening) as container:
        stream = container.add_stream(codec, 25, options=options or {"g": "10"})
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        encoder.thread_count = 1
        if times is not None:
            encoder.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = number if times is None else times[number]
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def counter(count):
    """Frames that spell their own number in eight black and white stripes."""
    bits = np.unpackbits(np.arange(count, dtype=np.uint8)[:, None], axis=1)
    return np.broadcast_to((bits * 255).repeat(8, axis=1)[:, None, :, None], (count, 32, 64, 3))


def number_on(pixels):
    stripes = pixels.reshape(len(pixels), 8, -1).mean(axis=(0, 2))
    return int(np.packbits(stripes > 127)[0])


@cache
def backdrop(name):
    return cv2.resize(getattr(data, name)(), (256, 256), interpolation=cv2.INTER_AREA)


def film(
    count, *, pan=1.0, speed=1.5, shown=slice(None), scene="coffee", cloth="chelsea", side=128
):
    """A camera pans over a photo, and a disc cut from another moves in front. Frames and masks."""
    noise, (y, x) = np.random.default_rng(0), np.indices((128, 128))
    frames, masks = np.empty((count, side, side, 3), np.uint8), np.zeros((count, side, side), bool)
    for t in range(count):
        # Both go to and fro, so that a film can be of any length.
        camera, place = 100 - abs(pan * t % 200 - 100), 94 - abs(speed * t % 120 - 60)
        frame = _shifted(backdrop(scene), camera, 60)
        inside = ((x - place) ** 2 + (y - 80) ** 2 < 18**2) & (t in range(count)[shown])
        frame[inside] = _shifted(backdrop(cloth), 128 - place, 60)[..., ::-1][inside]
        frame = (frame + noise.normal(0, 1.5, frame.shape)).clip(0, 255).astype(np.uint8)
        frames[t] = cv2.resize(frame, (side, side))
        masks[t] = cv2.resize(inside.astype(np.uint8), (side, side))
    return frames, masks


def _shifted(picture, x, y):
    return cv2.warpAffine(picture, np.float32([[1, 0, -x], [0, 1, -y]]), (128, 128))


def mean_iou(found, truth):
    found = np.asarray(found, bool)
    return ((found & truth).sum(axis=(1, 2)) / (found | truth).sum(axis=(1, 2)).clip(1)).mean()
