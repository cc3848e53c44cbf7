"""What a released Marram stored must still open: no kind or field goes, and no new one is required.

`stored_fields.txt` lists each released field by its path from the record's kind, with `!` if it has
no default. A change that breaks this test needs a migration.
"""

from pathlib import Path

from msgspec import inspect

from marram.cloud.record import KINDS, Record

RELEASED = Path(__file__).with_name("stored_fields.txt")


def fields_of(path, kind):
    if isinstance(kind, inspect.StructType):
        inherited = Record.__struct_fields__ if issubclass(kind.cls, Record) else ()
        for field in kind.fields:
            if field.name not in inherited:
                yield f"{path}.{field.encode_name}", field.required
                yield from fields_of(f"{path}.{field.encode_name}", field.type)
    for name in ("item_type", "value_type"):
        if hasattr(kind, name):
            yield from fields_of(path, getattr(kind, name))
    for option in getattr(kind, "types", ()):
        yield from fields_of(path, option)


def test_released_records_still_decode(cloud):
    now = {}
    for name, kind in KINDS.items():
        name = f"{name}(secret)" if kind.secret else name
        now |= {name: False} | dict(fields_of(name, inspect.type_info(kind)))
    then = {line.rstrip("!"): line.endswith("!") for line in RELEASED.read_text().split()}
    assert then.keys() - now.keys() == set()
    newly_required = {path for path in now if now[path] and not then.get(path)}
    assert {path for path in newly_required if path.rpartition(".")[0] in then} == set()
