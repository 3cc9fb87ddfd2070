"""What a column's name says about its cells, where the cells alone cannot tell."""

import re

_ID = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid)$|^(id|uuid)[\W_]|编号|序号)|[a-z](Id|ID)$"
    r"|(?i:^(user|customer|item|order|product|patient|passenger|row)id$)"
)
_COUNTER = re.compile(
    r"(?i)(index|idx|row|key|no\.?|nr\.?|#|serial|unnamed: 0|__index_level_0__)"
    r"|(row|record|serial|case|account|customer|order|invoice|ticket)[\W_]?(number|num|no\.?|nr)"
)


def name_matches(pattern: str, name: str) -> bool:
    """Search the words of a name, so that `zipCode` and `zip_code` both read as `zip code`."""
    words = re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:200]))
    return re.search(pattern, " ".join(words).lower()) is not None


def ends_in_id(name: str) -> bool:
    """Whether the name has `id` or `uuid` as a word, as `customer_id` does."""
    return _ID.search(name) is not None


def named_as_id(name: str) -> bool:
    """Whether the name is that of an id or of a row counter."""
    return ends_in_id(name) or _COUNTER.fullmatch(name) is not None


def named_as_postcode(name: str) -> bool:
    """Whether the name is that of a postcode, in one of several languages."""
    return name_matches(
        r"(\b(zip|zcta|plz|postleitzahl|cep|postnummer|postnr|code postal|c[oó]digo postal)"
        r"|\bpin ?code|(zip|post|postal) ?(code|cd)|^postal|邮编|郵便番号)( \d+)?$",
        name,
    )


def named_as_code(name: str) -> bool:
    """Whether the name says that the column's numbers are labels, as `status_code` does."""
    return named_as_postcode(name) or name_matches(
        r"((?<!of )(?<!of)code|\b(cd|sku|fips|naics|sic|nace|mcc|ean|upc|isbn|drg|cpt|konto))$"
        r"|^(gl |ledger )?(account|acct|cost cent(er|re))$",
        name,
    )


def named_as_quantity(name: str) -> bool:
    """Whether the name is that of something counted or measured."""
    return name_matches(
        r"^[a-hx-z]( \d+)?$|\b(age|size|year|month|week|day|hour|minute|second|time|level|dose"
        r"|score|price|count|amount|value|length|weight|height|distance|quantity|experience"
        r"|feature|salary|income|cost|fee|rent|sale|revenue|total|limit|budget)s?\b",
        name,
    )


def named_as_date(name: str) -> bool:
    """Whether the name is that of a date or a month, so that 20190327 under it is one."""
    return named_as_birth(name) or name_matches(
        r"(?<!candi)(?<!vali)date\b|datum\b|month\b|\b(date|yyyymm)|日期|日付|年月"
        r"|\b(day|dt|ymd|period|time|timestamp|fecha|data|jour|created|updated)\b| (at|on)$",
        name,
    )


def named_as_month(name: str) -> bool:
    """Whether the name is that of a month, so that 03/19 under it is March 2019."""
    return name_matches(r"month|monat|\b(mois|mes|period|exp|expiry|expires|mm yy)\b", name)


def named_as_birth(name: str) -> bool:
    """Whether the name is that of a date of birth."""
    return name_matches(
        r"birth|\b(dob|d o b|born|bday)\b|geburt|geboorte|naissance|nasc|nacim|出生", name
    )


def named_as_calendar_part(name: str) -> bool:
    """Whether the name is that of a month, day or hour, whose 01 or 0830 is a number."""
    return name_matches(
        r"\b(month|mon|mm|day|dd|week|hour|hh|hhmm|time|minute|quarter|monat|mois|mes)$", name
    )


def named_as_duration(name: str) -> bool:
    """Whether the name is that of a length of time, so that 3:45 under it is no time of day."""
    return name_matches(
        r"duration|dauer|dur[ée]e|elapsed|\b(length|runtime|lap|pace|spent|taken|worked|delay)\b"
        r"|\b(wait|waiting|talk|hold|handle|handling|travel|response|run|total) time",
        name,
    )
