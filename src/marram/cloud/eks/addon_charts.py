"""Reads what the catalogue needs out of a packaged Helm chart."""

import io
import re
import tarfile
import zlib
from typing import Any

from marram.cloud.eks.errors import invalid_parameter
from marram.wire.errors import shown

MAX_ARCHIVE_BYTES = 600 * 1024
MAX_UNPACKED_BYTES = 32 << 20
MAX_VALUES = 200_000
FILES = ("Chart.yaml", "values.yaml", "values.schema.json")

_NUMBER = r"(0|[1-9][0-9]{0,8})"
_VERSION = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}([-+][0-9A-Za-z.+-]{{1,64}})?")


def read_chart(archive: bytes) -> list[dict[str, Any]]:
    """The contents of FILES. One that the chart lacks is empty."""
    # These are slow to import, and a service with no chart does not need them.
    from jsonschema import Draft7Validator, SchemaError, validators

    texts = _top_files(archive)
    about, defaults, schema = (_mapping(name, texts.get(name, "")) for name in FILES)
    if not about:
        raise invalid_parameter("The chart has no Chart.yaml.")
    try:
        Draft7Validator.check_schema({"$schema": schema.get("$schema", "")})
        validators.validator_for(schema, default=Draft7Validator).check_schema(schema)
    except SchemaError as error:
        cause = f"at {error.json_path}: {error.message[:300]}"
        raise invalid_parameter(f"The chart's values.schema.json is wrong {cause}.") from None
    return [about, defaults, schema]


def addon_version(chart_version: object) -> str:
    """With a `v` in front, as Terraform demands."""
    version = str(chart_version).removeprefix("v")
    if not _VERSION.fullmatch(version):
        raise invalid_parameter(f"The chart's version {shown(chart_version)} is not like 1.2.3.")
    return f"v{version}"


def _top_files(archive: bytes) -> dict[str, str]:
    texts = {}
    try:
        unpacker = zlib.decompressobj(wbits=31)
        unpacked = unpacker.decompress(archive, MAX_UNPACKED_BYTES)
        if unpacker.unconsumed_tail:
            raise invalid_parameter(f"The chart unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB.")
        with tarfile.open(fileobj=io.BytesIO(unpacked), mode="r:") as files:
            for member in files:
                name = member.name.partition("/")[2]
                if name in FILES and member.isfile() and (file := files.extractfile(member)):
                    texts[name] = file.read(MAX_UNPACKED_BYTES).decode("utf-8-sig")
    except (zlib.error, tarfile.TarError, UnicodeError) as error:
        raise invalid_parameter(f"This is not a packaged Helm chart: {error}.") from None
    return texts


def _mapping(name: str, text: str) -> dict[str, Any]:
    from marram.kube.documents import DocumentError, read_documents

    try:
        document = (read_documents(text, MAX_VALUES) or [{}])[0]
    except DocumentError as error:
        raise invalid_parameter(f"The chart's {name} cannot be read: {error}.") from None
    if not isinstance(document, dict):
        raise invalid_parameter(f"The chart's {name} is not a mapping.")
    return document
