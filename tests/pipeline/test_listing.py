"""Each file of a source is listed once, or is named in a note."""

import os

import fsspec
import pytest

from numerologic_core.errors import UsageError
from pipeline.source_settings import Reading
from pipeline.sources.files import finding
from pipeline.sources.files.listing import list_source


def lay_out(folder, names):
    for name in names.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("text\n")


def listed(source, **options):
    listing = list_source(str(source), reading=Reading(**options))
    return " ".join(file.name for file in listing.files), " ".join(listing.notes)


@pytest.mark.parametrize("pattern", ["", "*", "**", "**/*.csv"])
def test_a_file_is_listed_once_however_it_is_reached(tmp_path, pattern):
    source = tmp_path / "source"
    lay_out(tmp_path, "source/real/a.csv source/real/copy.csv elsewhere/b.csv outside.csv")
    (source / "latest").symlink_to("real")
    (source / "a.csv").symlink_to("real/a.csv")
    (source / "more").symlink_to("../elsewhere")
    os.link(source / "real/a.csv", source / "real/hard.csv")
    for name, target in {"loop": "..", "loop2": "..", "up": "../.."}.items():
        (source / "real" / name).symlink_to(target)
    names, notes = listed(source / pattern)
    assert names == "more/b.csv real/a.csv real/copy.csv"
    assert notes.startswith("Links to files that are read already: 5, such as a.csv")


def test_a_saved_data_set_gives_the_files_that_load_from_disk_reads(tmp_path):
    from datasets import Dataset, load_from_disk

    Dataset.from_dict({"text": ["a", "b"]}).save_to_disk(tmp_path / "saved", num_shards=2)
    Dataset.from_dict({"text": ["c"]}).save_to_disk(tmp_path / "saved")
    load_from_disk(tmp_path / "saved").map(lambda row: {"text": "changed"})
    for source in (tmp_path / "saved", tmp_path / "saved/*.arrow"):
        names, notes = listed(source)
        assert names == "data-00000-of-00001.arrow" and "not read: 3, such as cache-" in notes
    (tmp_path / "saved" / names).unlink()
    with pytest.raises(UsageError, match=f"lists {names}, which is missing"):
        listed(tmp_path)


FILES = "v[1]/a.csv v1/b.csv v2/c.csv part0.csv part1/deep/d.csv other.csv"
GLOBS = {
    "v[1]/*.csv": "a.csv",
    "v[1]/**/*.csv": "a.csv",
    "v[1]": "a.csv",
    "v[12]/*.csv": "v1/b.csv v2/c.csv",
    "part*": "part0.csv part1/deep/d.csv",
    "**/dee?": "part1/deep/d.csv",
}


@pytest.mark.parametrize(("pattern", "names"), GLOBS.items())
def test_a_glob_means_the_same_on_a_disk_and_in_a_bucket(tmp_path, pattern, names):
    lay_out(tmp_path, FILES)
    assert listed(tmp_path / pattern) == (names, "")
    root, found = finding.in_bucket(fsspec.filesystem("file"), f"{tmp_path}/{pattern}")
    assert sorted(os.path.relpath(file, root) for file in found) == names.split()


def test_every_file_that_may_hold_text_is_read_or_named(tmp_path):
    lay_out(tmp_path, "a.txt b.txt c.md d.pdf _e.csv README.md LICENSE _SUCCESS .hidden/f.txt")
    names, notes = listed(tmp_path)
    assert names == "a.txt b.txt"
    assert "not read without whole_files=True: 1, such as c.md." in notes
    assert "are not read: 2, such as _e.csv, d.pdf." in notes
    assert "Each line of the 2 text files is a document" in notes
    assert listed(tmp_path, whole_files=True) == (
        "a.txt b.txt c.md",
        "Files that are not read: 2, such as _e.csv, d.pdf.",
    )
    with pytest.raises(UsageError, match=r"no data file.*without whole_files=True"):
        listed(tmp_path / "c.md")


def test_a_file_beside_its_compressed_twin_is_pointed_out(tmp_path):
    lay_out(tmp_path, "a.csv a.csv.bz2")
    assert "both compressed and not: 1, such as a.csv.bz2" in listed(tmp_path)[1]


def test_a_glob_passes_over_our_own_outputs(tmp_path):
    lay_out(tmp_path, "a.parquet out/index/b.parquet")
    (tmp_path / "out/plan.json").write_text('{"kind": "dataset", "format_version": 1}')
    assert listed(tmp_path / "**/*.parquet") == ("a.parquet", "")


def test_a_broken_link_and_a_pipe_are_refused(tmp_path):
    (tmp_path / "a.csv").symlink_to("gone")
    with pytest.raises(UsageError, match=r"a\.csv: it is a link to nothing"):
        listed(tmp_path)
    os.mkfifo(tmp_path / "b.csv")
    with pytest.raises(UsageError, match="is a pipe"):
        listed(tmp_path / "b.csv")
