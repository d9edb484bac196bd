import json
import subprocess
import sys
from pathlib import Path

import pytest

import bayesnb as bnb


def started(*arguments):
    """What a new process prints, and the modules that it has loaded when it ends."""
    script = (
        "import atexit, runpy, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); "
        "runpy.run_module('bayesnb', run_name='__main__')"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True
    )
    return done.stdout, set(done.stderr.splitlines()[-1].split())


@pytest.mark.parametrize(("command", "shown"), [([], "compare"), (["fit"], "Examples:")])
def test_help_loads_nothing_heavy(command, shown):
    out, loaded = started(*command, "--help")
    assert loaded & {"typer", "jax", "numpyro", "numpy", "pandas", "pyarrow"} == {"typer"}
    assert shown in out


def test_comparing_the_default_methods_on_a_csv_loads_only_what_that_needs(plants, tmp_path):
    """Only the stacked method, whose trees it grows, needs scikit-learn."""
    out, loaded = started("compare", tmp_path / "plants.csv", "--target=kind", "--folds=2", "--json")
    assert loaded & {"pandas", "sklearn", "matplotlib", "arviz"} == {"pandas"}
    assert not loaded & {"python_calamine", "bayesnb.files.arff", "pyarrow.parquet"}
    assert list(json.loads(out))[:4] == ["zero_r", "point", "posterior", "calibrated"]


def test_version(bayesnb):
    assert bayesnb("--version") == (0, f"bayesnb {bnb.__version__}\n", "")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compare absent.csv --target kind", "absent.csv: No such file"),
        ("compare . --target kind", "holds no .parquet files"),
        ("compare plants.csv", "--target"),
        ("compare plants.csv --target knd", "Did you mean 'kind'?"),
        ("compare plants.csv --target kind --ignore color", "Did you mean 'colour'?"),
        ("compare plants.csv --target kind --ignore kind", "both the target and ignored"),
        ("compare plants.csv --target kind --ignore height,colour", "No column is left"),
        ("compare plants.csv --target kind --methods posterir", "Did you mean 'posterior'?"),
        ("compare plants.csv --target kind --numeric colour", "'colour' must hold numbers"),
        ("compare plants.csv --target kind --encoding klingon", "--encoding 'klingon'"),
        ("compare plants.csv --target kind --report plants.csv", "overwrite an input"),
        ("fit plants.csv --target kind -o ./plants.csv", "overwrite an input"),
        ("fit plants.csv --target kind -o absent/m.bnb", "no folder absent"),
        ("fit plants.csv --target kind -o -", "Give the name of a file"),
        ("fit plants.csv --target height -o m.bnb", "not classes"),
        ("fit plants.csv --spec plants.csv -o m.bnb", "plants.csv: "),
        ("predict plants.csv plants.csv", "plants.csv"),
    ],
)
def test_a_mistake_gives_one_message_and_changes_no_file(bayesnb, plants, line, message):
    before = Path("plants.csv").read_bytes()
    status, out, err = bayesnb(line)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert [path.read_bytes() for path in Path().iterdir()] == [before]


def test_users_text_is_shown_as_typed_but_control_codes_are_not_sent(bayesnb):
    Path("t.csv").write_text("[bold]x[/],y\n:smile:,<b>\n\x1b[31mq,$x$\n:smile:,$x$\n")
    fitted = bayesnb("fit t.csv --target y --encoding utf-8 -o m.bnb")
    shown = bayesnb("show m.bnb")
    assert "[bold]x[/]" in fitted.err
    assert all(text in shown.out for text in ("[bold]x[/]", ":smile:", "<b>", "$x$", "\\x1b[31mq"))
    assert "\x1b" not in shown.out + fitted.err
