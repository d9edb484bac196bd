"""How people write numbers: decimal marks, thousands separators and the digits of any script."""

import re
import unicodedata

import pyarrow as pa
import pyarrow.compute as pc

_SPACES = " \u00a0\u202f\u2009'\u2019"


def _number_pattern(decimal: str, thousands: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{_SPACES}][0-9]{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return rf"^[-+\u2212]?{digits}(?:[eE][-+]?[0-9]+)?$".replace(r"\u2212", "\u2212")


NUMBER_PATTERNS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_ANY_NUMBER = re.compile("|".join(NUMBER_PATTERNS.values()))
# The full-width signs, and Arabic's decimal mark and thousands separator.
_SIGNS = str.maketrans("\uff0e\uff0c\uff0d\uff0b\uff25\uff45\u066b\u066c", ".,-+Ee. ")


def in_ascii_digits(text: str) -> str:
    """A number in the digits of any script, in 0 to 9. Other text, such as 10², is unchanged."""
    if text.isascii():
        return text
    plain = re.sub(r"\d", lambda digit: str(unicodedata.decimal(digit[0])), text).translate(_SIGNS)
    return plain if _ANY_NUMBER.match(plain) else text


def is_number(text: str) -> bool:
    return bool(_ANY_NUMBER.match(in_ascii_digits(text)))


def as_printed(numbers: pa.StringArray, decimal: str) -> pa.StringArray:
    """Numbers with this decimal mark, as a program would print them."""
    thousands = "," if decimal == "." else "."
    digits = pc.replace_substring_regex(numbers, f"[{thousands}{_SPACES}]", "")
    return pc.replace_substring(pc.replace_substring(digits, decimal, "."), "\u2212", "-")
