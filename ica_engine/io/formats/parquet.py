"""Parquet files."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from .._base_reader import ReadOptions
from .._errors import check_memory
from .text.dialect import Layout
from .text.table import TableReader
from .text.writer import build_frame


class ParquetReader(TableReader):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        if options.samples == "columns":
            raise ValueError(f"The samples of {path} must be rows: each column has its own type.")
        self._scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
        self._layout = Layout(0, names := self._scan.collect_schema().names())
        check_memory(path, 16 * len(names) * self._scan.select(pl.len()).collect().item())
        self._load_cells(self._get_cells())

    def _get_cells(self) -> pl.DataFrame:
        return self._scan.collect()

    def can_copy_to(self, suffix: str) -> bool:
        return suffix in (".parquet", ".pq")

    def write_copy(self, path: Path, columns: list[int], data: np.ndarray) -> None:
        cells, updated = self._get_cells(), {}
        for index, values in self._find_updates(cells, columns, data).items():
            old = cells.to_series(index)
            dtype = old.dtype if old.dtype in (pl.Float32, pl.String) else pl.Float64
            new = pl.Series(old.name, values, nan_to_null=old.has_nulls()).cast(dtype)
            if not self._is_data.all():
                new = old.cast(dtype).scatter(np.flatnonzero(self._is_data), new)
            updated[old.name] = new
        metadata = pl.read_parquet_metadata(self.paths[0].absolute())
        metadata.pop("ARROW:schema", None)  # Polars writes it anew
        if "pandas" in metadata:  # pandas would cast the new values to the old integer dtype
            pandas = json.loads(metadata["pandas"])
            for column in pandas["columns"]:
                if column["field_name"] in updated and "int" in column["numpy_type"].lower():
                    column.update(pandas_type="float64", numpy_type="float64")
                    metadata["pandas"] = json.dumps(pandas)
        _write_frame(path, cells.with_columns(updated.values()), metadata)


def _write_frame(path: Path, frame: pl.DataFrame, metadata: dict[str, str]) -> None:
    try:
        frame.write_parquet(path.absolute(), metadata=metadata)
    except pl.exceptions.ComputeError as error:  # as on a full disk
        raise OSError(error) from error


def write_file(path: Path, data: np.ndarray, names: Sequence[str], rate: float | None) -> None:
    _write_frame(path, build_frame(data, names, rate), {})
