"""The command: what it reads, reports, writes and refuses."""

import json
import logging
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fastkmeans as fk
from fastkmeans.cli import main

duckdb = pytest.importorskip("duckdb")

CLEAN = "name,x,y\na,1.5,10\nb,2.5,12\nc,101.5,2000\nd,102.5,2004\n"
CENTERS = [[2, 11], [102, 2002]]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(CLEAN)


@pytest.fixture
def run(capsys):
    """Run a command that must succeed, and return its JSON report."""

    def run(command, *more):
        status = main([*command.split(), *more, "--json"])
        out, err = capsys.readouterr()
        assert status == 0, err
        return json.loads(out)

    return run


@pytest.fixture
def refuse(capsys):
    """Run a command that must fail, and return its one line of error."""

    def refuse(command, *more):
        assert main([*command.split(), *more]) == 1
        out, err = capsys.readouterr()
        (line,) = (line for line in err.splitlines() if "compil" not in line.lower())
        assert not out and line.startswith("fastkmeans: error: ")
        return line

    return refuse


def write(text, name="in.csv", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))


def read_labels(name="out.csv"):
    header, *lines = Path(name).read_text().splitlines()
    assert header == "cluster"
    return [int(line) for line in lines]


def assert_centers(report, expected=CENTERS):
    np.testing.assert_allclose(sorted(report["centers"]), expected)


def save_blobs():
    corners = np.repeat([[0.0, 0], [30, 0], [0, 30]], 40, axis=0)
    X = corners + np.random.default_rng(0).normal(size=corners.shape)
    np.save("in.npy", X)
    return X


def test_report_names_columns_cost_and_clusters(capsys):
    assert main(["fit", "in.csv", "-k", "2"]) == 0
    out = capsys.readouterr().out
    assert "Columns used: x, y\nColumns left out: name (text)" in out
    assert "J: 2.75 " in out and "stopped because" in out
    assert sorted(line.split()[1:] for line in out.splitlines()[-2:]) == [
        ["2", "102", "2002"],
        ["2", "2", "11"],
    ]


def test_npy_gives_the_result_of_the_library(run):
    expected = fk.kmeans(save_blobs(), 12, init="random", n_init=2, tol=0, random_state=5)
    report = run("fit in.npy -k 12 --init random --n-init 2 --tol 0 --seed 5 --labels out.csv")
    assert report["centers"] == expected.centers.tolist()
    assert read_labels() == expected.labels.tolist()


def test_npy_rows_with_nan_are_missing(run, refuse):
    np.save("in.npy", [1.0, np.nan, 3.0])
    assert "1 of 3 rows" in refuse("fit in.npy -k 1")
    assert run("fit in.npy -k 1 --skip-missing --labels out.npy")["centers"] == [[2]]
    assert np.load("out.npy").tolist() == [0, -1, 0]


def test_parquet_reads_every_kind_of_number(run):
    duckdb.sql(
        "COPY (SELECT x::DECIMAL(9, 2) x, y::VARCHAR y, DATE '2020-01-02' d FROM 'in.csv') "
        "TO 'in.parquet'"
    )
    report = run("fit in.parquet -k 2")
    assert_centers(report)
    assert report["left_out"] == {"d": "DATE values"}


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (CLEAN.replace(",", ";"), ""),
        (CLEAN.replace(",", "\t"), r"--delimiter \t"),
        (CLEAN.replace(",", ", "), ""),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), ""),
        (CLEAN.replace("\nb", "\n#b"), ""),
        (CLEAN + ",,\n,,\n", ""),
        (CLEAN.partition("\n")[2], ""),
        ("Sales\n\n" + CLEAN, "--skip-rows 2"),
        (CLEAN.replace(",", ";").replace(".", ","), "--decimal ,"),
        (CLEAN.replace("2000", '"2,000"'), "--thousands ,"),
        (CLEAN.replace("x,y", "2019,2020"), "--header"),
        (CLEAN + "e,?,1\nf,-999.0,1\n", "--missing ? --missing -999 --skip-missing"),
    ],
)
def test_other_spellings_give_the_same_centers(run, text, flags):
    write(text)
    assert_centers(run(f"fit in.csv -k 2 {flags}"))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN.replace(",", ";").replace(".", ","), ["'x'", "'1,5'", "--decimal"]),
        (CLEAN.replace("12", "twelve"), ["'y'", "'twelve'", "row 2"]),
        (CLEAN.replace("12", "inf"), ["'y'", "'inf'"]),
        ("x,price\n1,$5\n2,$7.50\n", ["'price'", "'$5'"]),
        ("x;y\n1;214\n2;1.338\n", ["'y'", "'1.338'", "--thousands"]),
        ("Sales\n" + CLEAN, ["--skip-rows"]),
        ("Sales,,\n" + CLEAN, ["--skip-rows"]),
        ("a,b\n1,2\n3,4,5\n6,7,8\n", ["number of fields"]),
        (CLEAN.replace("x,y", "2019,2020"), ["--header"]),
        (CLEAN + "e,NA,1\nf,1,\n", ["2 of 6 rows", "--skip-missing"]),
        ("x,y\n", ["no data rows"]),
        ("", ["empty"]),
    ],
)
def test_doubtful_files_stop_with_the_cause(refuse, text, words):
    write(text)
    error = refuse("fit in.csv -k 2")
    assert all(word in error for word in words), error


def test_a_stray_word_far_down_the_file_is_found(refuse):
    write("x,y\n" + "1,2\n" * 50_000 + "3,oops\n")
    assert "'oops' in data row 50001" in refuse("fit in.csv -k 1")


def test_another_encoding_needs_its_flag(run, refuse):
    write(CLEAN.replace("x", "größe"), encoding="latin-1")
    assert "--encoding" in refuse("fit in.csv -k 2")
    assert run("fit in.csv -k 2 --encoding latin-1")["columns"] == ["größe", "y"]


def test_identifiers_and_dates_are_left_out_unless_asked_for(run):
    rows = (f"{i},{i * 7 % 31},2024-01-{i + 1:02},{i % 2}\n" for i in range(25))
    write("n,UserID,day,paid\n" + "".join(rows))
    left_out = run("fit in.csv -k 2")["left_out"]
    assert left_out == {"n": "row numbers", "UserID": "identifier", "day": "text"}
    assert run("fit in.csv -k 2 --columns userid n")["columns"] == ["UserID", "n"]


def test_skipped_rows_keep_their_line_in_the_labels(run):
    write("x,y\n1,1\n,2\n,\n3,3\n")
    assert run("fit in.csv -k 1 --skip-missing --labels out.csv")["skipped_rows"] == 2
    assert read_labels() == [0, -1, -1, 0]


def test_weights_are_not_a_feature(run):
    write("x,w\n0,3\n8,1\n")
    assert_centers(run("fit in.csv -k 1 --weights w --standardize"), [[2]])


def test_standardized_centers_are_in_the_units_of_the_file(run):
    write("x,y,same\n1.5,10,0.1\n2.5,12,0.1\n101.5,2000,0.1\n102.5,2004,0.1\n")
    report = run("fit in.csv -k 2 --standardize")
    assert_centers(report, [[*center, 0.1] for center in CENTERS])
    assert report["cost"] < 0.001


def test_predict_finds_columns_by_name_and_scales_them(run, refuse):
    run("fit in.csv -k 2 --standardize --model model --labels out.csv")
    low, _, high, _ = read_labels()
    # Without the scaling, y alone would decide, and the other way.
    write("y,other,X\n1200,5,2\n800,5,102\n", "new.csv")
    run("predict model new.csv --labels out.csv")
    assert read_labels() == [low, high]
    write("x,z\n1,2\n", "new.csv")
    assert "no column 'y'" in refuse("predict model new.csv")


def test_predict_takes_a_model_saved_from_python(run, refuse):
    fk.kmeans(save_blobs(), 3, random_state=0).save("model")
    assert run("predict model in.npy")["sizes"] == [40, 40, 40]
    np.save("wide.npy", np.ones((2, 3)))
    assert "the model has 2 columns" in refuse("predict model wide.npy")


def test_choose_k_suggests_and_saves(run):
    save_blobs()
    report = run("choose-k in.npy --max-k 6 --model model")
    assert (report["k"], report["ks"]) == (3, [2, 3, 4, 5, 6])
    assert len(fk.load("model").centers) == 3


@pytest.mark.parametrize("command", ["fit in.npy -k 3", "choose-k in.npy --max-k 4"])
def test_plot_is_written(run, command):
    pytest.importorskip("matplotlib")
    save_blobs()
    run(f"{command} --plot out.png")
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


def test_names_and_paths_stay_text(run, capsys):
    name = "it's [1]*.csv"
    write(CLEAN.replace("x,y", '"a""); --",\x1b[2Jb'), name)
    write("p,q\n1,2\n", "it's 1.csv")
    assert run("fit -k 2", name)["columns"] == ['a"); --', "\x1b[2Jb"]
    assert main(["fit", "-k", "2", name]) == 0
    assert "\x1b" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fit in.csv -k 2 --labels ./in.csv", "overwrite the input"),
        ("fit in.csv -k 2 --labels out --model out", "overwrite the output of --labels"),
        ("fit in.csv -k 2 --labels out --model absent/model", "folder"),
        ("fit in.csv -k 2 --labels out --plot out.txt", "--plot must end"),
        ("fit in.csv -k 2 --columns z", "no column 'z'"),
        ("fit in.csv -k 2 --columns name", "'name' has 'a'"),
        ("fit in.csv -k 2 --exclude x y", "no column of measurements"),
        ("fit absent.csv -k 2", "no such file"),
        ("fit file://in.csv -k 2", "URL"),
        ("choose-k in.csv --min-k 3 --max-k 2", "below --min-k"),
    ],
)
def test_refusals_leave_the_folder_as_it_was(refuse, command, cause):
    assert cause in refuse(command)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("in.csv", CLEAN)]


def test_usage_errors_are_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["fit", "in.csv", "-k", "0"])
    assert capsys.readouterr().err.count("\n") == 1


def test_notices_and_warnings_go_to_stderr(capsys, monkeypatch):
    def kmeans(*args, real=fk.kmeans, **options):
        logging.getLogger("fastkmeans").info("a notice")
        return real(*args, **options)

    monkeypatch.setattr(fk, "kmeans", kmeans)
    write("x\n1\n1\n1\n")
    assert main(["fit", "in.csv", "-k", "2", "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["cost"] == 0
    assert "fastkmeans: a notice\n" in err and "fastkmeans: warning: " in err


def test_only_tables_need_duckdb(run, refuse, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    save_blobs()
    assert run("fit in.npy -k 3")["rows"] == 120
    assert ".[cli]" in refuse("fit in.csv -k 2")


def test_module_runs_as_the_command():
    command = [sys.executable, "-m", "fastkmeans", "fit", "absent.csv", "-k", "2"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "no such file" in done.stderr
