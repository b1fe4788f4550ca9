"""The manual's examples run, in order, in a copy of the demo's directory."""

import doctest
import re
import shlex
from pathlib import Path

import pytest

import topotex as tx

ROOT = Path(__file__).parent.parent
DOCUMENTS = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_document = pytest.mark.parametrize("document", DOCUMENTS, ids=lambda path: path.name)


def assert_output_matches(expected, actual):
    """Compare up to whitespace. In `expected`, "..." matches any text."""
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(expected.strip(), actual.strip(), flags), actual


def run_python_block(code, namespace, capsys):
    """Run a block. The comment after a `print` call is its expected output."""
    capsys.readouterr()
    exec(code, namespace)
    output = capsys.readouterr().out
    if comments := re.findall(r"^ *print\(.*\)  # (.*)", code, re.M):
        assert_output_matches(f"...{'...'.join(comments)}...", output)
    assert bool(output) == ("print(" in code)


def run_console_block(code, run):
    """Run each command. The lines after it, if any, are its expected standard output."""
    for command, expected in re.findall(r"^\$ topotex (.*)\n((?:[^$\n].*\n|\n)*)", code, re.M):
        arguments = shlex.split(command, comments=True)
        result = run(*arguments)
        assert result.code == 0, result.err
        assert result.out or result.err
        if expected.strip():
            assert_output_matches(expected, result.out)
        for option in {"-o", "--html", "--save-model"}.intersection(arguments):
            assert Path(arguments[arguments.index(option) + 1]).exists()


@each_document
def test_examples_give_their_documented_output(document, workdir, run, capsys):
    namespace = {}
    for language, code in re.findall(r"```(python|console)\n(.*?)```", document.read_text(), re.S):
        if language == "python":
            run_python_block(code, namespace, capsys)
        else:
            run_console_block(code, run)


@each_document
def test_links_resolve(document):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", document.read_text()):
        path = document.parent / target if target else document
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs/reference.md").read_text()
    assert [name for name in tx.__all__ if f"`{name}" not in reference] == []
    assert all(getattr(tx, name).__doc__ for name in tx.__all__)
