"""Compiling a report's LaTeX files in an article with the geometry of an ACL paper."""

import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest

# A4 with margins of 2.5 cm, two columns of 7.7 cm, and `\sloppy`, as in acl.sty.
PREAMBLE = r"""
\documentclass[11pt,a4paper,twocolumn]{article}
\usepackage{booktabs,graphicx}
\setlength{\textwidth}{16cm} \setlength{\columnsep}{0.6cm} \setlength{\textheight}{24.7cm}
\setlength{\oddsidemargin}{-0.04cm} \setlength{\topmargin}{-0.04cm}
\setlength{\headheight}{0pt} \setlength{\headsep}{0pt}
\sloppy
\pdfcompresslevel=0
"""
FAULTS = re.compile(r"^(?:Overfull|!|Missing character|.*Float too large).*", re.MULTILINE)


@cache
def font_families() -> list[str]:
    """Return Computer Modern, which is the wider, and Times if its fonts are installed."""
    times = subprocess.run(["kpsewhich", "ptmr7t.tfm"], capture_output=True, timeout=60)
    return ["cmr", "ptm"] if times.returncode == 0 else ["cmr"]


def compile_report(folder: Path) -> dict[str, bytes]:
    """Compile all of `latex/*.tex` in each font family, and return the uncompressed PDFs.

    An error, an overfull box or a float too large for the page fails the test, with the name of
    its file. Without pdflatex the test is skipped. Nothing is written to `folder`.
    """
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex on PATH")
    names = sorted(path.name for path in Path(folder, "latex").glob("*.tex"))
    assert names, f"{folder} has no LaTeX files"
    body = "".join(
        f"\\typeout{{FILE {name}}}\\input{{latex/{name}}}\\clearpage\n" for name in names
    )
    return {family: _compile(folder, family, body) for family in font_families()}


def _compile(folder: Path, family: str, body: str) -> bytes:
    with tempfile.TemporaryDirectory() as temporary:
        paper = Path(temporary, "paper.tex")
        font = f"\\renewcommand{{\\rmdefault}}{{{family}}}"
        paper.write_text(f"{PREAMBLE}{font}\n\\begin{{document}}\n{body}\\end{{document}}\n")
        options = ["-interaction=nonstopmode", "-halt-on-error", f"-output-directory={temporary}"]
        done = subprocess.run(
            ["pdflatex", *options, paper], cwd=folder, capture_output=True, timeout=600
        )
        log = paper.with_suffix(".log").read_text(errors="replace")
        faults = [
            f"{part.split()[0]} in {family}: {fault}"
            for part in log.split("\nFILE ")[1:]
            for fault in FAULTS.findall(part)
        ]
        assert not faults, "\n".join(faults)
        assert done.returncode == 0, log[-1500:]
        return paper.with_suffix(".pdf").read_bytes()
