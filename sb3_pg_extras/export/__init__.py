"""A model's deterministic actor alone, as a torch module or a file. Each is checked against ``predict`` first."""

from sb3_pg_extras.export.writing import checked_module, write_export

__all__ = ["checked_module", "write_export"]
