"""The snippets in the manual and the README run, and print what they claim."""

import doctest
import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.rst", *sorted([*ROOT.glob("doc/*.rst"), *ROOT.glob("doc/recipes/*.rst")])]
#: A page that needs one of these extras is skipped without it.
OPTIONAL = {"array_api_compat", "dask", "distributed", "torch"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_snippets(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    text = page.read_text(encoding="utf-8")
    assert "code-block:: python" not in text, "Write Python as >>> lines, so that it is run."
    test = doctest.DocTestParser().get_doctest(text, {"__name__": "__main__"}, page.name, page, 0)
    try:
        doctest.DebugRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(test)
    except doctest.DocTestFailure as failure:
        example = failure.example
        pytest.fail(f"{page}:{example.lineno + 1}: expected {example.want!r}, got {failure.got!r}")
    except doctest.UnexpectedException as failure:
        error = failure.exc_info[1]
        missing = error.__cause__ or error
        if isinstance(missing, ImportError) and str(missing.name).split(".")[0] in OPTIONAL:
            pytest.skip(f"needs {missing.name}")
        error.add_note(f"{page}:{failure.example.lineno + 1}")
        raise error from None


def test_the_links_in_the_readme_lead_to_files():
    text = (ROOT / "README.rst").read_text(encoding="utf-8")
    targets = re.findall(r"<(\S+)>`_", text) + re.findall(r"image:: (\S+)", text)
    assert targets
    assert [target for target in targets if not (ROOT / target).is_file()] == []


def test_every_public_name_is_on_the_api_page():
    files = (ROOT / "sparse_gp_sklearn").glob("[!_]*.py")
    modules = ["sparse_gp_sklearn", *(f"sparse_gp_sklearn.{file.stem}" for file in files)]
    public = {name for module in modules for name in importlib.import_module(module).__all__}
    listed = {line.strip() for line in (ROOT / "doc" / "api.rst").read_text().splitlines()}
    assert public - listed == set()
