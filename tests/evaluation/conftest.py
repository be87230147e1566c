import pytest

from tests.evaluation import material


@pytest.fixture(scope="session")
def mmlu(tmp_path_factory):
    """Three subjects of four made-up questions, in the original layout."""
    return material.write_csvs(tmp_path_factory.mktemp("mmlu"))


@pytest.fixture(scope="session")
def arms(tmp_path_factory, tiny_model):
    """`tiny_model` in each format, with the same weights."""
    folder = tmp_path_factory.mktemp("arms")
    return {
        format: material.save_export(folder / format, tiny_model, format)
        for format in ("plain", "numerologic", "braces")
    }
