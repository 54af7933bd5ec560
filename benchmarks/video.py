"""Video foreground: accuracy, steadiness, frames without the object, and one hour of video.

    python benchmarks/video.py accuracy DATA SCRATCH [--methods fused semantic]
    python benchmarks/video.py long SCRATCH [--frames 10 10000 90000]

DATA holds davis, icoseg and corel. Videos in SCRATCH are reused.
"""

import argparse
import itertools
import shutil
from pathlib import Path

import av
import cv2
import numpy as np
from harness import COSAL, timed, timed_run

import cosal_dask as cd

RATE = 25


def encode(path, frames, preset="veryfast"):
    """H.264 from BGR frames."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", RATE, options={"preset": preset})
        for pixels in frames:
            if not stream.codec_context.is_open:
                stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "bgr24")))
        container.mux(stream.encode())


def read_set(folder):
    """Each group's name, and its pairs of an image and a mask."""
    for group in sorted((folder / "images").iterdir()):
        masks, files = folder / "masks" / group.name, sorted(group.iterdir())
        yield group.name, [(cv2.imread(p), cv2.imread(masks / f"{p.stem}.png", 0)) for p in files]


def davis(data):
    return read_set(data / "davis")


def spliced(data):
    """Each davis clip between three black frames and five frames of another clip."""
    clips = list(davis(data))
    for (name, own), (_, other) in zip(clips, clips[1:] + clips[:1], strict=True):
        black, empty = (np.zeros_like(picture) for picture in own[0])
        yield name, [(black, empty)] * 3 + own + [(frame, empty) for frame, _ in other[:5]]


def leaving(data):
    """An iCoseg object leaves a Corel scene that has objects of its own. Half the cameras pan."""
    scenes = [sorted(group.iterdir())[0] for group in sorted((data / "corel/images").iterdir())]
    objects = itertools.islice(read_set(data / "icoseg"), 0, None, 4)
    for number, (scene, (name, pairs)) in enumerate(zip(scenes, objects, strict=False)):
        backdrop, (photo, mask) = cv2.resize(cv2.imread(scene), (800, 450)), pairs[0]
        left, top, width, height = cv2.boundingRect(mask)
        thing = np.dstack([photo, mask])[top : top + height, left : left + width]
        frames = []
        for t in range(32):
            placement = cv2.getRotationMatrix2D((width / 2, height / 2), t, 190 / max(thing.shape))
            placement[:, 2] += (240 + 21 * t - width / 2, 200 + 30 * np.sin(t / 4) - height / 2)
            layer, pan = cv2.warpAffine(thing, placement, (640, 400)), 5 * t * (number % 2)
            alpha = layer[..., 3:] / 255
            frame = alpha * layer[..., :3] + (1 - alpha) * backdrop[25:425, pan : pan + 640]
            frames.append((frame.astype(np.uint8), layer[..., 3]))
        yield name, frames


def prepare(clips, data, scratch):
    folder = scratch / clips.__name__
    for name, frames in [] if folder.exists() else clips(data):
        encode(folder / "videos" / f"{name}.mp4", (frame for frame, _ in frames))
        (masks := folder / "masks" / f"{name}.mp4").mkdir(parents=True)
        for number, (_, mask) in enumerate(frames):
            cv2.imwrite(masks / f"{number:06}.png", mask)
    return folder


def iou(a, b):
    return (a & b).sum(axis=(1, 2)) / (a | b).sum(axis=(1, 2)).clip(1)


def accuracy(folder, method):
    """Means over clips, of exported masks. Jitter is the change in IoU from frame to frame."""
    timed_run(folder / "videos", method)
    shutil.rmtree(folder / "out", ignore_errors=True)
    timed([*COSAL, "export", folder / "videos.zarr", folder / "out", "--what", "masks"])
    ious, jitters, empty = {}, [], []
    for clip in sorted((folder / "masks").iterdir()):
        truth, found = (
            np.array([cv2.imread(path, 0) > 127 for path in sorted(masks.iterdir())])
            for masks in (clip, folder / "out" / clip.name)
        )
        shown = truth.any(axis=(1, 2))
        scores = iou(found[shown], truth[shown])
        ious[clip.stem] = scores.mean()
        jitters.append(abs(np.diff(scores)).mean())
        empty += list(~found[~shown].any(axis=(1, 2)))
    print(
        f"{folder.name:8} {method:9} IoU {np.mean([*ious.values()]):.3f}, "
        f"jitter {np.mean(jitters):.3f}, {sum(empty)} of {len(empty)} frames without it are empty"
    )
    print("   ", ", ".join(f"{name} {value:.2f}" for name, value in ious.items()), flush=True)


def disc(frame):
    """Where the object is. It crosses for 6 seconds of every 37."""
    t, mask = frame % (37 * RATE), np.zeros((180, 320), np.uint8)
    if t < 6 * RATE:
        cv2.circle(mask, (35 + 5 * t // 3, 90 + round(40 * np.cos(t / 31))), 30, 1, cv2.FILLED)
    return mask


def camera_trap(count):
    noise = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)
    scene = cv2.resize(noise // 2, (320, 180), interpolation=cv2.INTER_CUBIC)
    colour = np.full_like(scene, (40, 60, 230))
    return (cv2.copyTo(colour, disc(frame), scene.copy()) for frame in range(count))


def long_video(scratch, count):
    video, store = scratch / f"{count}.mp4", scratch / f"{count}.zarr"
    if not video.exists():
        encode(video, camera_trap(count), "ultrafast")
    run = timed_run(video, "fused", watch_memory=True)
    overlay = timed([*COSAL, "export", store, scratch / "out", "--what", "overlay"], None, True)
    learn = timed([*COSAL, "learn", store, scratch / "model.json"], None, True)
    for name, done in {"run": run, "overlay": overlay, "learn": learn}.items():
        megabytes = done.peak_bytes / 2**20
        print(f"{count} frames, {name}: {done.seconds:.1f} s, largest process {megabytes:.0f} MB")
    frames, opened = range(0, count, 1 + count // 1000), cd.open_store(store)
    truth = np.array([disc(frame) > 0 for frame in frames])
    found = np.array([opened.mask(f"{video.name}/{frame:06}") for frame in frames])
    shown = truth.any(axis=(1, 2))
    print(
        f"    of {len(frames)} frames: IoU {iou(found[shown], truth[shown]).mean():.3f}, "
        f"{(~found[~shown].any(axis=(1, 2))).sum()} of {(~shown).sum()} without it are empty",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="what", required=True)
    scoring, timing = commands.add_parser("accuracy"), commands.add_parser("long")
    scoring.add_argument("data", type=Path)
    scoring.add_argument("--methods", nargs="*", default=["fused", "semantic"])
    timing.add_argument("--frames", type=int, nargs="+", default=[10, 10_000, 3600 * RATE])
    for command in (scoring, timing):
        command.add_argument("scratch", type=Path)
    arguments = parser.parse_args()
    if arguments.what == "long":
        for count in arguments.frames:
            long_video(arguments.scratch, count)
    else:
        for clips in (davis, spliced, leaving):
            folder = prepare(clips, arguments.data, arguments.scratch)
            for method in arguments.methods:
                accuracy(folder, method)
