from tests.experiments.conftest import in_empty_folder, sb3_pg  # noqa: F401
