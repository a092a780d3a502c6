"""Cuts users and secrets out of URLs and connection strings, in the spellings of all drivers.

`jdbc:sqlserver://h;databaseName=hr;user=u;password=p` becomes
`jdbc:sqlserver://h;databaseName=hr`. Whatever could say which data is meant stays. Cutting a
second time changes nothing, and takes time in proportion to the text.
"""

import re

may_hold_secret = re.compile(r"""[@?=\s"']""").search
"""A quick test. Text that fails it has nothing to cut."""

_NEXT_URL = r"[\s,;|]{1,8}+[\w+.:-]{1,64}+//"
_OPTION = re.compile(r"\?[\w.%&-]{0,128}+=|;[\w. ]{1,64}+=")
_URL = re.compile(r"(?<![\w+.:-])[\w+.:-]*?://|://")
_AUTHORITY = re.compile(rf"(?:(?!{_NEXT_URL})[^/])*+")
_AUTHORITY_AND_PATH = re.compile(rf"(?:(?!{_NEXT_URL}|{_OPTION.pattern}|://)\S)*+")
_HOST_AND_PORT = re.compile(r"(?:\[[^\]]*+\]|[^:]*+)(?::[0-9]*+)?(?:,[^:,]*+(?::[0-9]++)?)*+")
_DATABASE = re.compile(
    r"(?i)jdbc:|(?:postgres|mysql|mariadb|mssql|sqlserver|oracle|db2|teradata|mongodb|redis|amqp"
    r"|redshift|snowflake|clickhouse|trino|presto|cassandra)[\w+]{0,32}+://"
)
# OpenLineage names Azure storage `abfss://container@account`, where `@` follows no user.
_CONTAINER_SCHEMES = ("abfs://", "abfss://", "wasb://", "wasbs://")
_BARE_QUERY = re.compile(r"""(?i)(https?://(?:(?!://)[^\s?])*+)\?[^\s="']*+(?!=)""")

_START = r"""(?<![^\s,;|=("'\[])"""
_USER = rf"{_START}(?!jdbc:|oracle:)[\w.%+-]{{1,128}}+"
_PASSWORD = r"(?![/\\])(?:(?!://)\S){0,256}?"
_USERS_WITHOUT_URL = (
    # Oracle's JDBC: `jdbc:oracle:thin:scott/tiger@host`
    r'(?P<driver>oracle:(?:thin|oci8?|kprb):)(?:"[^"]{0,256}+"|[^\s"@]){1,512}+'
    r"(?:@[^\s@,;?(]{0,256}+(?=@)){0,8}+(?=@)",
    # Go's MySQL: `user:password@tcp(host)/db`
    rf"{_USER}:(?!//)(?:(?!://)\S){{0,256}}?@(?=(?:tcp|unix)[46]?\()",
    # Go's others: `user:password@account/db`. A bare host is no proof, as in `task:load@daily`.
    rf"{_USER}:{_PASSWORD}@(?=[\w.-]{{0,256}}+(?:/|:[0-9]{{1,5}}+\b))",
    # SQL*Plus: `scott/tiger@//host/service`
    rf"{_START}(?P<tool>oracle:)?\w{{1,128}}+/[^\s/]{{1,256}}@(?=//|\(|[\w.-]{{1,256}}+:[0-9]+\b)",
)
_USER_WITHOUT_URL = re.compile("|".join(_USERS_WITHOUT_URL), re.IGNORECASE)
_USER_OF_NAMESPACE = re.compile(r"(?i)\A(?!jdbc:|oracle:)[\w.%+-]++[:/](?![/\\])(?:(?!://)\S)*@")

_QUOTED = r"""'(?:[^'\\]|\\.|'')*+'|"(?:[^"\\]|\\.|"")*+"|\{(?:[^}]|\}\})*+\}"""
_PASSWORD_WORD = r"pass(?:word|wd|phrase|code)|pwd"
_PASSWORD_WITHOUT_EQUALS = re.compile(
    rf"""(?i)\s?--(?:{_PASSWORD_WORD})\s++(?:{_QUOTED}|\S++)"""
    rf"""|["']?\b(?:{_PASSWORD_WORD})["']?(?:\s*+:\s*+|\s++)(?=["'])(?:{_QUOTED})"""
)
_PROPERTY = re.compile(
    r"(?:(?<=;) *+(?P<spaced>[\w.%-]{1,64}+(?: [\w.%-]{1,64}+){1,2})"
    r"|(?<![\w.%-])(?P<key>[\w.%-]{1,128}+)) *+="
)
# Keys are matched in lower case, and with only their letters.
_IS_PASSWORD = re.compile(rf"(?:{_PASSWORD_WORD})\Z").search
_IS_SECRET = re.compile(
    rf"(?:{_PASSWORD_WORD}|secret|token|signature|credentials?|jaasconfig|odbcconnect"
    r"|(?:api|access|account|private|pvt|secret|master|encryption|subscription)key(?:id)?)\Z"
    r"|\A(?:pass|pw)\Z"
).search
_IS_SECRET_IN_URL = re.compile(
    rf"{_PASSWORD_WORD}|secret|token|credential|signature|auth|private|cookie|session"
    r"|(?<!partition)(?<!primary)(?<!sort)(?<!row)key|\A(?:sig|sas|code|jwt|pat|bearer)\Z"
).search
# These say who connects, or how, and never to what. Were they kept, one table would have a name
# for each of its clients, and for each signed link to it.
_IS_CLIENT_OPTION_IN_URL = re.compile(
    r"ssl|tls|cert|encrypt|trust|timeout|keepalive|retry|retries|reconnect|pool|kerberos|krb|timez"
    r"|\A(?:user(?:name|id)?|uid|login|principal|role|warehouse|app(?:lication)?(?:name|intent)?"
    r"|clientid|driver|charset|(?:character|client)?encoding|useunicode|parsetime|loc|readonly"
    r"|(?:access)?mode|integratedsecurity|multisubnetfailover|rewritebatched\w*|zerodatetime\w*"
    r"|transportmode|w|xamz\w*|xgoog\w*|googleaccessid|expires|policy"
    r"|s[eiprstv]|spr|srt|sip|sdd|sk(?:oid|tid|[estv]))\Z"  # Azure's shared access signatures
).search
_NOT_A_LETTER = re.compile(r"%[0-9a-f]{2}|[^a-z]")
_KEY = r" *+[\w.% -]{1,128}+="
_VALUE_ENDS = {
    "&": rf"&{_KEY}|\s",
    ";": rf";{_KEY}|;\s*+\Z",
    ",": rf",{_KEY}|\)(?![^(/,])|\s",
    " ": rf"[\s;]|[&,]{_KEY}",
}
"""Where a value ends, by the separator in use. People do not escape it in a password."""
_OR_CLOSING_QUOTE = {False: "", True: r"""|["'](?![^.\s,)\]])"""}
_VALUES = {
    (separator, in_quotes): re.compile(
        rf"(?s) *+(?:{_QUOTED})?(?:(?!{end}|{_NEXT_URL}{or_quote}).)*+"
    )
    for separator, end in _VALUE_ENDS.items()
    for in_quotes, or_quote in _OR_CLOSING_QUOTE.items()
}
_GAP = "\0"
"""Stands for a property that was cut, until its separator has gone too. Decoding leaves no NUL."""
_GAP_AND_SEPARATOR = (
    re.compile(r"(?:; *+|[ &,])\0"),
    re.compile(rf"(?<=[?:/(#])\0[&;,](?={_KEY})"),
    re.compile(r"[?:/#]?\0"),
)
_WORD_THAT_MAY_HOLD_SECRET = re.compile(r"(?<!\S)[^\s@=]*+[@=]\S*+")


def clean_namespace(text: str) -> str:
    """Cut users and secrets from an address. Here even `u:pw@host` is a user and a password."""
    if not may_hold_secret(text):
        return text
    return _USER_OF_NAMESPACE.sub("", clean_name(text))


def clean_name(text: str) -> str:
    """Cut users and secrets from each URL and connection string in a path or a job's name."""
    if not may_hold_secret(text):
        return text
    if "@" in text:
        text = _USER_WITHOUT_URL.sub(r"\g<driver>\g<tool>", _without_url_users(text))
    if "?" in text:  # elsewhere than on the web, a lone `?` is a wildcard
        text = _BARE_QUERY.sub(r"\1", text)
    if "=" in text:
        text = _without_properties(text)
    return _PASSWORD_WITHOUT_EQUALS.sub("", text)


def clean_prose(text: str) -> str:
    """Cut users and secrets from a description, word by word, so that its sentences stay whole."""
    if "@" not in text and "=" not in text:
        return text
    return _WORD_THAT_MAY_HOLD_SECRET.sub(lambda word: clean_name(word[0]), text)


def _without_url_users(text: str) -> str:
    pieces = []
    done, last_at = 0, text.rfind("@")
    while (url := _URL.search(text, done)) and url.end() <= last_at:
        pieces.append(text[done : url.end()])
        done = _start_of_host(text, url.end(), url[0].lower())
    return "".join(pieces) + text[done:]


def _start_of_host(text: str, start: int, scheme: str) -> int:
    """Return where the host is in the URL whose `scheme` ends at `start`. An `@` must follow.

    People do not escape `/`, `?` and `@` in a password.
    """
    authority = _match(_AUTHORITY, text, start)
    if (option := _OPTION.search(authority)) and _HOST_AND_PORT.fullmatch(
        authority, 0, option.start()
    ):
        authority = authority[: option.start()]
    if _DATABASE.search(scheme) and (":" in authority or "oracle" in scheme):
        # A database's name has no `@`, so one in the path ends a password with a `/` in it.
        authority = max(authority, _match(_AUTHORITY_AND_PATH, text, start), key=len)
        if "@" not in authority and "/" in authority:
            authority = authority.partition("/")[0]
    user, at, _ = authority.rpartition("@")
    if at:
        is_container = scheme.endswith(_CONTAINER_SCHEMES) and ":" not in user
        return start if is_container else start + len(user) + 1
    return start if _HOST_AND_PORT.fullmatch(authority) else text.index("@", start) + 1


def _without_properties(text: str) -> str:
    """Cut each `key=value` that is a secret, or that in a URL only describes the client."""
    first_url = text.find("://") % (len(text) + 1)
    first_quote = min(text.find(quote) % (len(text) + 1) for quote in "\"'")
    is_database, uses_semicolons = _DATABASE.search(text), re.search(f";{_KEY}", text)
    pieces: list[str] = []
    done = position = 0
    while found := _PROPERTY.search(text, position):
        start, position = found.span()
        key = _NOT_A_LETTER.sub("", (found["spaced"] or found["key"]).lower())
        before = text[start - 1 : start] if start else " "
        before = ";" if before == " " and text[start - 2 : start - 1] == ";" else before
        in_url = before in "?&" or (before in ";#" and first_url < start)
        # After a `/` it is Teradata's first property, or else a folder of a partitioned table.
        is_cut = (is_database and _IS_PASSWORD(key)) if before == "/" else _IS_SECRET(key)
        if is_cut or (in_url and (_IS_SECRET_IN_URL(key) or _IS_CLIENT_OPTION_IN_URL(key))):
            separator = {"?": "&", "#": "&", "(": ",", "/": ","}.get(before, before)
            if separator not in "&;,":
                separator = ";" if uses_semicolons else " "
            position += len(_match(_VALUES[separator, first_quote < start], text, position))
            pieces += (text[done:start], _GAP)
            done = len(text) if in_url and text[position : position + 2] == ";" else position
    if not pieces:
        return text
    text = "".join(pieces) + text[done:]
    for pattern in _GAP_AND_SEPARATOR:
        text = pattern.sub("", text)
    return text


def _match(pattern: re.Pattern[str], text: str, start: int) -> str:
    found = pattern.match(text, start)
    return found[0] if found else ""
