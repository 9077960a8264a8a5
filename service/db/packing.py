"""The log's documents, compressed. A ward gives a prediction for every patient every hour.

A packed document is text, so it fits the columns that hold plain JSON, and is told by its mark.
"""

import zlib
from base64 import b64decode, b64encode
from typing import Any

import orjson

_MARK = "z1:"
# Deflate's preset dictionary. Logged rows depend on every byte: a change needs a new mark.
_PRESET = (
    b'{"origin":"run","model":"","version":"","patient_id":"","encounter_id":"","as_of":"+00:00",'
    b'"symptoms":[],"absent":[],"values":{", last":, lowest":, highest":, mean":, first":, change"'
    b':, count":, hours since":{"id":"","created_at":"","target":"","probability":0.0,"interval":'
    b'[0.0,"differential":null,"horizon_days":0.5,"risks":[{"days":0.,"threshold":0.0,"flagged":fa'
    b'lse,"base_rate":0.0,"baseline_logit":-,"attention_kind":"gated","contribution_share","findin'
    b'gs":{"name":["state":["value","present","attention":[0.0,"contribution":[-0.0,"value":[null,'
    b'"unknown":[],"warnings":[{"code":"","message":"","finding":""}],"questions":null}'
)


def pack(text: str) -> str:
    document = orjson.loads(text)
    if findings := document.get("findings"):  # By column, they take two thirds of the room.
        fields = dict.fromkeys(field for finding in findings for field in finding)
        document["findings"] = {field: [each.get(field) for each in findings] for field in fields}
    deflate = zlib.compressobj(wbits=-zlib.MAX_WBITS, zdict=_PRESET)
    return _MARK + b64encode(deflate.compress(orjson.dumps(document)) + deflate.flush()).decode()


def unpack(text: str) -> Any:
    """The document in a column of the log, packed or not."""
    if not text.startswith(_MARK):
        return orjson.loads(text)
    inflate = zlib.decompressobj(wbits=-zlib.MAX_WBITS, zdict=_PRESET)
    document = orjson.loads(inflate.decompress(b64decode(text.removeprefix(_MARK))))
    if columns := document.get("findings"):
        document["findings"] = [
            {field: cell for field, cell in zip(columns, row, strict=True) if cell is not None}
            for row in zip(*columns.values(), strict=True)
        ]
    return document
