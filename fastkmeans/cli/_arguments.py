"""The command's flags."""

import argparse
from typing import NoReturn

from fastkmeans.cli._reports import printable


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fastkmeans: error: {printable(message)} (see {self.prog} --help)\n")


class _Version(argparse.Action):
    """Looks the version up only on request, to keep start-up quick."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print("fastkmeans", version("fastkmeans-numba"))
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="fastkmeans", description="Cluster the rows of a file with k-means.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True)

    fit = commands.add_parser("fit", help="find K clusters")
    _add_input(fit)
    _add_fit(fit)
    _add_learning(fit)
    _add_outputs(fit, "the clusters")

    predict = commands.add_parser("predict", help="label rows with a saved model")
    predict.add_argument("saved_model", metavar="MODEL", help="a file that --model wrote")
    _add_input(predict)
    _add_outputs(predict, None)

    choose = commands.add_parser("choose-k", help="compare values of K and suggest one")
    _add_input(choose)
    choose.add_argument("--min-k", type=_positive, default=2, metavar="K", help="default: 2")
    choose.add_argument("--max-k", type=_positive, metavar="K", help="default: --min-k + 10")
    choose.add_argument("--step", type=_positive, default=1, metavar="N", help="default: 1")
    _add_learning(choose)
    _add_outputs(choose, "J and the criteria against K")

    for command in (fit, predict, choose):
        _add_resources(command)
    return parser


def _add_input(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a local CSV, .parquet or .npy file")
    add = parser.add_argument_group("reading the file").add_argument
    add("--skip-missing", action="store_true", help="skip rows with missing cells; label them -1")
    add("--missing", action="append", default=[], metavar="TEXT", help="a cell that means missing")
    add("--delimiter", metavar="CHAR", help=r"between fields, \t for a tab (default: detected)")
    add("--decimal", choices=[".", ","], metavar="CHAR", help="decimal mark: . (default) or ,")
    add("--thousands", metavar="CHAR", help="the mark between groups of digits")
    add("--encoding", default="utf-8", choices=["utf-8", "utf-16", "latin-1"])
    add("--skip-rows", type=_count, default=0, metavar="N", help="lines above the table")
    add(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether the first line names the columns (default: detected)",
    )


def _add_fit(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the algorithm").add_argument
    add("-k", "--n-clusters", type=_positive, required=True, metavar="K", help="how many clusters")
    add("--init", choices=["k-means++", "random"], help="the start (default: k-means++)")
    add("--n-init", type=_positive, metavar="N", help="restarts; the lowest J is kept")
    add("--max-iter", type=_positive, metavar="N", help="default: 300")
    add("--tol", type=float, help="default: 1e-4; 0 runs until no label changes")
    add("--effort", choices=["quick", "normal", "thorough"], help="default: normal")


def _add_learning(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what to cluster").add_argument
    for flag, purpose in (("--columns", "use only these"), ("--exclude", "leave these out")):
        add(flag, nargs="+", action="extend", default=[], metavar="NAME", help=purpose)
    add("--weights", metavar="NAME", help="the column that holds each row's weight")
    add("--standardize", action="store_true", help="scale each column to mean 0 and variance 1")
    add("--metric", choices=["euclidean", "cosine"], default="euclidean")
    add("--seed", "--random-state", type=_count, default=0, metavar="N", help="default: 0")


def _add_outputs(parser: argparse.ArgumentParser, picture: str | None) -> None:
    """Commands that learn a model can also save it, and draw `picture`."""
    add = parser.add_argument_group("outputs").add_argument
    add("--labels", metavar="OUT", help="write each row's cluster, as CSV or .npy")
    if picture:
        add("--model", metavar="OUT", help="save the model, for predict")
        add("--plot", metavar="OUT.png", help=f"draw {picture} (.png, .svg or .pdf)")
    add("--json", action="store_true", help="print the report as JSON")


def _add_resources(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("resources").add_argument
    add("--threads", "--n-threads", type=_positive, metavar="N", help="default: all cores")
    add("--memory-limit", metavar="SIZE", help="working memory beyond the data, such as 2GB")
    add(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show a progress bar while fitting (default: if stderr is a terminal)",
    )


def _count(text: str, least: int = 0) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"expected a whole number from {least} up, got {text!r}")
    return int(text)


def _positive(text: str) -> int:
    return _count(text, least=1)
