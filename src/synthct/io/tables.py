"""Write CSV files that a spreadsheet opens safely, and read those that a spreadsheet saved."""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from synthct.core.errors import InputError

_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
_MOST_BYTES = 2**26


def write_csv(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    """Write rows under the union of their keys, as UTF-8 that Excel recognises.

    None is an empty cell. Text that a spreadsheet would run as a formula gets an apostrophe.
    """
    rows = list(rows)
    columns = list(dict.fromkeys(key for row in rows for key in row))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_as_text, columns))
    writer.writerows([_as_text(row.get(column)) for column in columns] for row in rows)
    # A file name in another encoding than the system's has no UTF-8 form.
    path.write_bytes(text.getvalue().encode("utf-8-sig", "replace"))


def _read_rows(path: Path, *, is_column: Callable[[str], bool]) -> dict[int, list[str]]:
    """Return the header and the non-empty rows below it, by line number.

    The header is the first row with a cell that `is_column` accepts. Cells may be separated by
    commas, semicolons or tabs. With no such row, the result is empty.
    """
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{path} is over {_MOST_BYTES >> 20} MB. Check that it is a table.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again as 'CSV UTF-8'.") from error
    lines = io.StringIO(text).readlines()
    try:
        for above, line in enumerate(lines):
            delimiter = max(",;\t", key=line.count)
            if any(map(is_column, next(csv.reader([line], delimiter=delimiter)))):
                # Unless it is strict, a quote that is never closed swallows the rows below.
                reader = csv.reader(
                    lines[above:], delimiter=delimiter, skipinitialspace=True, strict=True
                )
                rows = [(above + reader.line_num, list(map(_from_text, row))) for row in reader]
                return {number: row for number, row in rows if any(row)}
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV table: {error}. Check its quotes.") from error
    return {}


def read_records(
    path: Path, *, is_column: Callable[[str], bool], column_of: Callable[[str], str | None]
) -> dict[int, dict[str, str]]:
    """Return each row's filled cells by column, and the rows by line number. See `_read_rows`.

    `column_of` returns the column name for a header cell, or None to leave the column out.
    """
    rows = _read_rows(path, is_column=is_column)
    if len(rows) < 2:
        return {}
    (_, header), *body = rows.items()
    columns = list(map(column_of, header))
    if repeated := [name for name, count in Counter(columns).items() if name and count > 1]:
        raise InputError(f"{path} has two columns for '{repeated[0]}'. Remove one.")
    if long := [line for line, cells in body if any(cells[len(header) :])]:
        raise InputError(
            f"{path}, line {long[0]} has more cells than the header. "
            "Put quotes round a cell that holds a comma."
        )
    return {
        line: {name: cell for name, cell in zip(columns, cells, strict=False) if name and cell}
        for line, cells in body
    }


def listed_path(cell: str, table: Path) -> Path:
    """Return the file that a cell names, starting from the table's folder."""
    # Unlike pathlib's, this leaves a name such as ~scan alone.
    return table.parent / os.path.expanduser(cell.strip('"').replace("\\", "/"))  # noqa: PTH111


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str | Path) and _FORMULA.match(str(cell)) else cell


def _from_text(cell: str) -> str:
    cell = cell.strip()
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
