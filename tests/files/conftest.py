import pytest

from bayesnb.files import table
from bayesnb.files.formats import open_source
from bayesnb.files.options import ReadOptions
from bayesnb.files.profile import Kind
from bayesnb.files.wording import find_name


@pytest.fixture
def read(tmp_path):
    """Read text, bytes or a path; gives the DataFrame and the notes as one string."""

    def read(content, target="kind", name="table.csv", kinds=None, levels=None, **options):
        path = content
        if isinstance(content, str | bytes):
            path = tmp_path / name
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        options = ReadOptions(**options)
        with open_source(path, options, [target]) as opened:
            roles = (
                dict.fromkeys(opened.names) | (kinds or {}) | {find_name(target, opened.names): Kind.LABEL}
            )
            reader = table.TableReader(opened, options, roles, levels)
            return reader.read().reset_index(drop=True), "\n".join(reader.notes)

    return read


@pytest.fixture
def small_chunks(monkeypatch):
    """A function after which tables come in chunks of a few rows."""

    def shrink(rows=7):
        def resized(batches):
            for batch, share in batches:
                for start in range(0, len(batch), rows):
                    yield batch.take(list(range(len(batch))[start : start + rows])), share

        monkeypatch.setattr(table, "_gathered", resized)

    return shrink
