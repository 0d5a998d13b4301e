"""The three commands. Each reads a file, calls the library once, writes outputs and reports."""

import sys
from argparse import Namespace
from dataclasses import fields, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import fastkmeans as fk
from fastkmeans import plot
from fastkmeans.cli._outputs import check_outputs, saved_figure, write_labels
from fastkmeans.cli._reports import (
    Report,
    describe_choice,
    describe_fit,
    describe_input,
    describe_prediction,
    printable,
)
from fastkmeans.cli._scaling import Scaling
from fastkmeans.cli._sources import Dialect, local_file
from fastkmeans.cli._table import Selection, Table, read_table


def fit(args: Namespace) -> Report:
    table, scaling = _read_for_learning(args)
    names = ("init", "n_init", "max_iter", "tol", "effort")
    given = {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    result = fk.kmeans(table.X, args.n_clusters, **given, **_learning_options(args, table))
    _save(args, result, table, scaling)
    if args.plot:
        axis_names = [printable(name) + " (standardized)" * bool(scaling) for name in table.columns]
        with saved_figure(args.plot, (8, 6)) as figure:
            plot.clusters(table.X, result, feature_names=axis_names, ax=figure.subplots())
    return describe_input(table, scaling) + describe_fit(result, table.columns, scaling)


def predict(args: Namespace) -> Report:
    path, model_path = local_file(args.file), local_file(args.saved_model)
    check_outputs(args, path, model_path)
    model = fk.load(model_path)
    columns = model.metadata.get("columns", ())
    table = _read(path, Selection(columns, skip_missing=args.skip_missing), args)
    if len(table.columns) != model.centers.shape[1]:
        raise ValueError(
            f"the model has {model.centers.shape[1]} columns, but {path} has {len(table.columns)}"
        )
    scaling = Scaling(**model.metadata["scaling"]) if model.metadata.get("scaling") else None
    X = scaling.apply(table.X) if scaling else table.X
    labels: Any = fk.assign(X, model.centers, metric=model.metric, **_resources(args))
    if args.labels:
        write_labels(args.labels, labels, table.kept)
    return describe_input(table, scaling) + describe_prediction(labels, model.centers)


def choose_k(args: Namespace) -> Report:
    if args.max_k is not None and args.max_k < args.min_k:
        raise ValueError(f"--max-k {args.max_k} is below --min-k {args.min_k}")
    table, scaling = _read_for_learning(args)
    max_k = args.max_k or max(min(args.min_k + 10, len(table.X) - 1), args.min_k)
    ks = range(args.min_k, max_k + 1, args.step)
    choice = fk.choose_k(table.X, ks, **_learning_options(args, table))
    if args.plot:
        with saved_figure(args.plot, (12, 3.8)) as figure:
            plot.k_choice(choice, axes=figure.subplots(1, 3))
    if choice.model is not None:
        _save(args, choice.model, table, scaling)
    elif args.labels or args.model:
        raise ValueError(f"there is no K to write labels or a model for: {choice.reason}")
    return describe_input(table, scaling) + describe_choice(choice)


COMMANDS = {"fit": fit, "predict": predict, "choose-k": choose_k}


def _read(path: Path, wanted: Selection, args: Namespace) -> Table:
    dialect = Dialect(**{field.name: getattr(args, field.name) for field in fields(Dialect)})
    return read_table(path, wanted, dialect, args.threads)


def _read_for_learning(args: Namespace) -> tuple[Table, Scaling | None]:
    path = local_file(args.file)
    check_outputs(args, path)
    table = _read(
        path, Selection(args.columns, args.exclude, args.weights, args.skip_missing), args
    )
    if not args.standardize:
        return table, None
    scaling = Scaling.learn(table.X, table.weights)
    return replace(table, X=scaling.apply(table.X)), scaling


def _resources(args: Namespace) -> dict[str, Any]:
    return {"n_threads": args.threads, "memory_limit": args.memory_limit}


def _learning_options(args: Namespace, table: Table) -> dict[str, Any]:
    progress = args.progress
    if progress is None:
        progress = sys.stderr.isatty() and find_spec("tqdm") is not None
    return _resources(args) | {
        "sample_weight": table.weights,
        "metric": args.metric,
        "random_state": args.seed,
        "progress": progress,
    }


def _save(args: Namespace, result: fk.KMeansResult, table: Table, scaling: Scaling | None) -> None:
    if args.labels:
        write_labels(args.labels, result.labels, table.kept)
    if args.model:
        metadata = {"columns": table.columns, "scaling": scaling._asdict() if scaling else None}
        replace(result, metadata={**result.metadata, **metadata}).save(args.model)
