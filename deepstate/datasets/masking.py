"""Replace e-mail addresses and phone, card and account numbers with placeholders.

This file needs only `phonenumberslite` and `python-stdnum`, since an export takes a copy along.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import phonenumbers
from stdnum import luhn
from stdnum.iso7064 import mod_97_10

# Kinds by name, and the user's own as {name: regular expression}.
Mask = Sequence[str | Mapping[str, str]]

# Chinese and Japanese have no spaces, so only a Latin letter or a digit continues a number.
_START, _END = r"(?<![A-Za-z\d])", r"(?![A-Za-z\d])"
_GAP = r"[\s.\u2010-\u2015\uff0d-]"
_LETTER = r"A-Za-z0-9\u00c0-\u024f\u0400-\u04ff"
_SIX_DIGITS = re.compile(r"\d(?:\D{0,4}\d){5}")
_EMAIL = re.compile(
    rf"(?<![{_LETTER}_%+-])[{_LETTER}_%+-][{_LETTER}._%+'-]{{0,63}}"
    rf"@(?:[{_LETTER}-]{{1,63}}\.){{1,8}}[A-Za-z]{{2,24}}"
)
_CARD = re.compile(
    rf"{_START}(?<!\d[.,])\d{{13,19}}{_END}"
    rf"|{_START}\d{{4}}(?:{_GAP}{{1,3}}\d{{1,6}}){{2,4}}{_END}"
)
_IBAN = re.compile(rf"{_START}[A-Za-z]{{2}}\d\d(?:[ \xa0-]?[A-Za-z\d]){{11,30}}{_END}")
# Domestic account numbers have no check digits that hold everywhere, so the words before count.
_NAMED_ACCOUNT = re.compile(
    r"(?i)(\b(?:account|acct|acc|a/c|sort ?code|routing|bsb|konto(?:nummer)?|compte|cuenta)\b"
    r"(?:\W{1,3}(?:number|num|no|nr|id|is|was)\b){0,3}[\s.:#=-]{0,4})"
    rf"(?!\d{{4}}-\d\d-\d\d\b)\d(?:[ -]?\d){{5,19}}{_END}(?![.,/]\d)"
)
_NAMED_PHONE = re.compile(
    r"(?i)(\b(?:(?:tele)?phone|tel|telefon|mobile|cell|whatsapp|fax|call me|text me|reach me)\b"
    r"(?:\W{1,3}(?:number|num|no|nr|is|at|on|back)\b){0,3}[\s.:#=-]{0,4})"
    rf"(?!\d{{4}}-\d\d-\d\d\b|\d\d?[.-]\d\d?[.-]\d{{4}}\b)\d(?:[ .-]?\d){{6,13}}{_END}"
)
_PHONE = re.compile(
    rf"{_START}(?<!\d[.,/:-])(?<![$€£])\(?\+?\(?\d(?:(?:{_GAP}|[()/]){{0,3}}\d){{7,17}}{_END}"
)
_DATE = re.compile(r"\d\d?([./-])\d\d?\1(?:19|20)\d\d\b|(?:19|20)\d\d([./-])\d\d?\2\d\d?\b")
_NORTH_AMERICAN = re.compile(r"(?:1\W{0,2})?\(?\d{3}\W{1,2}\d{3}\W\d{4}")
# Countries whose domestic numbers start with no 0, so that only their numbering plan can tell.
_REGIONS = ("US", "IN", "CN")


def mask_texts(texts: Iterable[str], mask: Mask) -> list[str]:
    """The texts with such as [EMAIL] or [CARD] in place of the personal data that `mask` names."""
    own = [
        partial(_replace_matches, re.compile(pattern), name)
        for kind in mask
        if not isinstance(kind, str)
        for name, pattern in kind.items()
    ]
    numbers = [replace for kind, replace in _NUMBERS if kind in mask]

    def masked(text: str) -> str:
        for replace in own:
            text = replace(text)
        if "@" in text and "email" in mask:
            text = _EMAIL.sub(placeholder("email"), text)
        if numbers and _SIX_DIGITS.search(text):
            for replace_number in numbers:
                text = replace_number(text)
        return text

    return [*map(masked, texts)]


def placeholder(kind: str) -> str:
    return f"[{kind.upper()}]"


def placeholders(mask: Mask) -> list[str]:
    names = (name for kind in mask for name in ([kind] if isinstance(kind, str) else kind))
    return [*map(placeholder, names)]


def _replace_matches(pattern: re.Pattern[str], kind: str, text: str) -> str:
    return pattern.sub(lambda found: placeholder(kind) if found[0] else "", text)


def _replace_valid(
    pattern: re.Pattern[str], valid: Callable[[str], bool], kind: str, text: str
) -> str:
    """A match may run on into what follows, as a card does into its expiry date.

    So its longest valid beginning is replaced, and the search goes on within the rest.
    """
    parts, done, at = [], 0, 0
    while found := pattern.search(text, at):
        ends = [group.end() for group in re.finditer(r"[A-Za-z\d]+", found[0])]
        beginnings = (found[0][:end] for end in reversed(ends))
        number = next((b for b in beginnings if valid(unicodedata.normalize("NFKC", b))), "")
        at = found.start() + max(len(number), 1)
        if number:
            # A bracket that closes after the number is the sentence's.
            start = found.start() + (number[0] == "(" and number.count("(") > number.count(")"))
            parts += [text[done:start], placeholder(kind)]
            done = at
    return "".join([*parts, text[done:]])


def _is_card(number: str) -> bool:
    groups = re.findall(r"\d+", number)
    digits = phonenumbers.normalize_digits_only(number)
    grouped = all(len(group) >= 4 for group in groups[:-1])
    return grouped and 13 <= len(digits) <= 19 and digits[0] in "23456" and luhn.is_valid(digits)


def _is_iban(number: str) -> bool:
    plain = re.sub(r"[\s-]", "", number).upper()
    mostly_digits = sum(map(str.isdecimal, plain)) > max(len(plain) / 2, 9)
    known = plain[:2] in phonenumbers.SUPPORTED_REGIONS
    return (
        len(plain) >= 15 and mostly_digits and known and mod_97_10.is_valid(plain[4:] + plain[:4])
    )


def _is_phone(number: str) -> bool:
    digits, groups = phonenumbers.normalize_digits_only(number), re.findall(r"\d+", number)
    if len(digits) < 8 or _DATE.search(number):
        return False
    if "+" in number or digits.startswith("00"):
        parsed = _parsed(f"+{digits.removeprefix('00')}", None)
        found = None if parsed is None else phonenumbers.is_possible_number_with_reason(parsed)
        return found == phonenumbers.ValidationResult.IS_POSSIBLE
    if digits[0] == "0":
        # Most countries dial 0 at home. A lone 0 starts a fraction or a list.
        return 9 <= len(digits) <= 12 and all(len(group) > 1 for group in groups)
    if _NORTH_AMERICAN.fullmatch(number):
        return True
    if len(groups) > 3 or "." in number or not 10 <= len(digits) <= 11 or len(groups[0]) == 4:
        return False
    numbers = (_parsed(digits, region) for region in _REGIONS)
    return any(parsed and phonenumbers.number_type(parsed) in _MOBILE for parsed in numbers)


def _parsed(number: str, region: str | None) -> phonenumbers.PhoneNumber | None:
    try:
        return phonenumbers.parse(number, region)
    except phonenumbers.NumberParseException:
        return None


_MOBILE = (phonenumbers.PhoneNumberType.MOBILE, phonenumbers.PhoneNumberType.FIXED_LINE_OR_MOBILE)
# The surest come first, since a part of a longer number may pass for a shorter one.
_NUMBERS: tuple[tuple[str, Callable[[str], str]], ...] = (
    ("account", partial(_replace_valid, _IBAN, _is_iban, "account")),
    ("card", partial(_replace_valid, _CARD, _is_card, "card")),
    ("account", partial(_NAMED_ACCOUNT.sub, r"\1" + placeholder("account"))),
    ("phone", partial(_replace_valid, _PHONE, _is_phone, "phone")),
    ("phone", partial(_NAMED_PHONE.sub, r"\1" + placeholder("phone"))),
)
