"""Train a pixel classifier on one group's results, with no labels."""

from argparse import ArgumentParser, Namespace

from cosal_dask.cli.feedback import name_left_out, one_line


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("model", metavar="MODEL", help="the JSON file to write")
    parser.add_argument("--group", metavar="NAME", help="needed unless the store has only one")
    parser.add_argument("--rounds", type=int, default=2, metavar="N", help="of context; default: 2")
    parser.add_argument("--source", help="where the images are, if they have moved")


def execute(arguments: Namespace) -> int:
    from cosal_dask.io.sources.base import Skipped
    from cosal_dask.learning import learn

    skipped: list[Skipped] = []
    model = learn(
        arguments.store,
        arguments.group,
        rounds=arguments.rounds,
        source=arguments.source,
        skipped=skipped,
    )
    model.save(arguments.model)
    print(one_line(f"Learned {model.group} from {model.images} images; max-F against their masks:"))
    scores = [round.agreement for round in model.rounds]
    print(f"  appearance alone {scores[0]:.3f}")
    for number, score in enumerate(scores[1:], 1):
        print(f"  context round {number:<2} {score:.3f} ({score - scores[number - 1]:+.3f})")
    return name_left_out([(skip.id, skip.cause) for skip in skipped])
