"""What the commands that compare images have in common."""

from argparse import ArgumentParser


def add_by_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--by",
        choices=["object", "scene"],
        default="object",
        help="compare the images' objects, which is the default, or the whole images",
    )
