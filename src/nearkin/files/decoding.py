"""From a file's bytes to UTF-8 text with Unix line ends."""

import gzip
import io
import math
import re
import unicodedata
import zlib
from itertools import islice
from pathlib import Path

from nearkin.files.limits import check_size

GZIP_MAGIC = b"\x1f\x8b"
ENCODINGS = {"utf_8": "UTF-8", "utf_16": "UTF-16", "gb18030": "GBK", "cp1252": "Windows-1252"}
BLOCK_BYTES = 1 << 24
SAMPLE_LINES = 500
HIGH_BYTE = re.compile(rb"[\x80-\xff]")
LONE_HIGH_BYTE = re.compile(rb"(?<![\x80-\xff])[\x80-\xff](?![\x80-\xff])")


def unpack(path: Path) -> bytes:
    """Return the contents of a gzip file."""
    try:
        with gzip.open(path) as stream:
            # Measuring first keeps a file that is too large out of memory.
            size = 0
            while block := stream.read(BLOCK_BYTES):
                size += len(block)
                check_size(size)
            stream.seek(0)
            return stream.read(size)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"the gzip data is damaged ({error})") from None


def decode(raw: bytes, encoding: str | None, first_line: int = 1) -> tuple[bytes, str]:
    """Return the text as UTF-8, and the name of the encoding that it had."""
    if encoding is None and raw.isascii():
        data, encoding = raw, "UTF-8"
    else:
        codec = encoding or _detect(raw)
        encoding = ENCODINGS.get(codec, codec)
        try:
            text = raw.decode(codec)
        except UnicodeDecodeError as error:
            line = raw.count(b"\n", 0, error.start) + first_line
            raise ValueError(f"line {line} is not {encoding}; give the right --encoding") from None
        data = unicodedata.normalize("NFC", text.lstrip("\ufeff")).encode()
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\0" in data:
        line = data.count(b"\n", 0, data.index(b"\0")) + first_line
        raise ValueError(f"line {line} has a NUL byte; if this is a text file, give its --encoding")
    return data.removesuffix(b"\x1a"), encoding


def _detect(raw: bytes) -> str:
    from charset_normalizer import from_bytes

    # Only lines beyond ASCII tell encodings apart. UTF-16, with its NULs, cannot be cut by line.
    telling = (line for line in io.BytesIO(raw) if not line.isascii())
    sample = raw if b"\0" in raw else b"".join(islice(telling, SAMPLE_LINES))
    # Tables look like noise to a scorer of prose, which then takes good UTF-8 for GBK: so no
    # match is dropped for its score, and UTF-8, which is hardly ever valid by chance, ranks first.
    # Nor can it judge one word: "São" is valid GBK too, but Chinese has few lone high bytes.
    is_western = 4 * len(LONE_HIGH_BYTE.findall(sample)) > len(HIGH_BYTE.findall(sample))
    candidates = [codec for codec in ENCODINGS if not (is_western and codec == "gb18030")]
    matches = from_bytes(
        sample, cp_isolation=candidates, threshold=math.inf, preemptive_behaviour=False
    )
    match = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    if match is None:
        known = ", ".join(ENCODINGS.values())
        raise ValueError(f"it is not text in any of {known}; give its --encoding")
    return match.encoding
