"""Cuts users and secrets out of URLs and connection strings, in the spellings of all drivers.

`jdbc:sqlserver://h;databaseName=hr;user=u;password=p` becomes
`jdbc:sqlserver://h;databaseName=hr`. Whatever could say which data is meant stays. Cutting a
second time changes nothing, and takes time in proportion to the text.
"""

import re
from urllib.parse import unquote

may_hold_secret = re.compile(r"""[@?=%\s"']""").search
"""A quick test. Text that fails it has nothing to cut."""

_NEXT_URL = r"[\s,;|]{1,8}+[\w+.:-]{1,64}+//"
_OPTION = re.compile(r"\?[\w.%&-]{0,128}+=|;[\w. ]{1,64}+=")
_URL = re.compile(r"(?<![\w+.:-])[\w+.:-]*?://|://")
_AUTHORITY = re.compile(rf"(?:(?!{_NEXT_URL})[^/])*+")
_AUTHORITY_AND_PATH = re.compile(rf"(?:(?!{_NEXT_URL}|{_OPTION.pattern}|://)\S)*+")
_HOST_AND_PORT = re.compile(r"(?:\[[^\]]*+\]|[^:]*+)(?::[0-9]++)?(?:,[^:,]*+(?::[0-9]++)?)*+")
_DATABASE = re.compile(
    r"(?i)jdbc:|(?:postgres|mysql|mariadb|mssql|sqlserver|oracle|db2|teradata|mongodb|redis|amqp"
    r"|redshift|snowflake|clickhouse|trino|presto|cassandra)[\w+]{0,32}+://"
)
_KNOWN_PORT = re.compile(
    r":(?:443|1433|1521|3306|543[29]|6379|8080|8123|8443|9000|9042|27017|50000)\Z"
)
_ENCODED_USER = re.compile(r"(?i)(%3A%2F%2F)(?:(?!%3A%2F%2F)[^\s/&]){1,512}%40")
# OpenLineage names Azure storage `abfss://container@account`, where `@` follows no user.
_CONTAINER_SCHEMES = ("abfs://", "abfss://", "wasb://", "wasbs://")
_BARE_QUERY = re.compile(r"""(?i)(https?://(?:(?!://)[^\s?])*+)\?[^\s="']*+(?!=)""")

_BETWEEN = r"""\s,;|=("'`\[{<>"""
_START = rf"(?:(?<![^{_BETWEEN}])|(?<=:/)|(?<=\A//)|(?<=\\/\\/))"  # or after a mangled `://`
_USER = rf"(?!(?:jdbc|oracle|:?thin|file):)[^{_BETWEEN}:/]{{0,128}}+"
_PASSWORD = r"(?:(?!://)\S){0,256}?"
_HOST_THEN_PORT = r"(?:[a-z][\w.-]{0,256}+|[0-9.]{7,15}+):[1-9][0-9]{1,4}+\b"
_SERVER = (
    r"(?:localhost|[0-9]{1,3}+(?:\.[0-9]{1,3}+){3}|\[[0-9a-f:]{2,39}+\]"
    r"|(?:[\w-]{1,63}+\.){1,8}(?:internal|local|lan|corp|svc)"
    r"|(?:[\w-]{1,63}+\.){2,8}(?:com|net|org|io|cloud))(?![\w-]|\.\w)"
)
"""A host that is neither a schedule, a branch or a version, nor the usual domain of an email."""
_BEFORE_AN_EMAIL = (
    r"(?:mailto|e?-?mail|owners?|contact|author|maintainer|steward|team|group|serviceaccount"
    r"|by|to|from|cc):"
)
_BARE = r"[^\s,/]"
_USERS_WITHOUT_URL = (
    # Oracle's JDBC: `jdbc:oracle:thin:scott/tiger@host`
    r'(?P<driver>:(?:thin|oci8?|kprb):)(?:"[^"]{0,256}+"|[^\s"@]){1,512}+'
    r"(?:@[^\s@,;?(]{0,256}+(?=@)){0,8}+(?=@)",
    # Go's MySQL: `user:password@tcp(host)/db`
    rf"(?<![^{_BETWEEN}/]){_USER}:(?!//){_PASSWORD}@(?=(?:(?:tcp|unix)[46]?|cloudsql|)\()",
    # Go's others: `user:password@account/db`
    rf"{_START}(?P<jdbc>jdbc:\w{{1,32}}+:)?{_USER}:(?![/\\]){_PASSWORD}@"
    rf"(?=[\w.-]{{0,256}}+\\?/|{_HOST_THEN_PORT})",
    # A bare host is no proof, as in `task:load@daily`. The host, user or password must look it.
    rf"{_START}(?!{_BEFORE_AN_EMAIL}){_USER}:{_BARE}{{1,256}}@(?={_SERVER})",
    rf"{_START}(?:root|admin|sa|postgres|user):(?=[^\s@]{{0,64}}[0-9])[^\s,/@]{{1,64}}+@"
    r"(?=[\w-]++(?![.:@]\w))",
    rf"{_START}(?!{_BEFORE_AN_EMAIL}){_USER}:(?=[^\s@]{{0,64}}[0-9])(?=[^\s@]{{0,64}}[a-z])"
    rf"(?=[^\s@]{{0,64}}[!$^&*#](?!\{{)){_BARE}{{8,64}}@(?=\w)",
    # SQL*Plus: `scott/tiger@//host/service`
    rf"{_START}(?P<tool>oracle:)?[\w#$.]{{1,128}}+/[^\s/]{{1,256}}@(?=//|\(|{_HOST_THEN_PORT})",
    r"(?P<command>\b(?:sqlplus|sqlldr|expdp|impdp) |\buserid=)[\w#$]{1,128}+/\S{1,256}@",
)
_USER_WITHOUT_URL = re.compile("|".join(_USERS_WITHOUT_URL), re.IGNORECASE)
_USER_OF_NAMESPACE = re.compile(
    rf"(?i)(?:\A|(?<=,)(?![\w.-]++:[0-9]++/)){_USER}(?<=\w)[:/](?![/\\])"
    r"(?:(?:(?!://).){0,256}?@(?=tcp\()|(?:(?!://|,[^,@]{0,256}+@)\S){0,256}@)"
)

_IN_QUOTES = r"""'(?:[^'\\]|\\.|'')*+'|"(?:[^"\\]|\\.|"")*+\""""
_QUOTED = rf"{_IN_QUOTES}|\{{(?:[^}}]|\}}\}})*+\}}?"
_PASSWORD_WORD = r"pass(?:word|wd?|phrase|code)|pwd|pswd?"
_SETTING = re.compile(
    r"\s?--(?P<flag>[\w.-]{1,64}+)(?=\s)"  # --password x
    r"""|["']?(?<![\w.-])(?P<key>[\w.-]{1,64}+)["']?(?:\s*+(?::=?|[-=]>)\s*+|\s++)(?=["'])"""
    rf"|(?i:(?<![^\s,;({{])(?P<word>{_PASSWORD_WORD})(?:: | ?[-=]> ?))"  # password: x
)
"""What precedes a value that has no `=`, as in `"password": "x"` or `PASSWORD 'x'`."""
_SETTING_VALUE = re.compile(rf"\s*+(?:{_IN_QUOTES}|\S+?(?=[,;)}}]?(?:\s|\Z)))")
_TOKEN = r"[\w.~+/-]++=*+"
_LOOKS_RANDOM = (
    r"(?!oauth|[0-9]++-[a-z]++(?!\S))(?:(?=[\w.~+/-]{20})|(?=[\w.~+/-]{6,19}+=)"
    r"|(?=[\w.~+/-]{6})(?=[\w.~+/-]{0,19}[0-9])(?=[\w.~+/-]{0,19}[a-z]))"
)
_ACCOUNT = r"\S{1,256}+\s{1,8}+"
_IDENTIFIED_BY = r"identified\s++(?:with\s++\w{1,64}+\s++)?by\s++(?:(?:password|values)\s++)?"
_SQL_PASSWORD = rf"(?:{_IN_QUOTES}|[^\s;]++)(?:\s++replace\s++(?:{_IN_QUOTES}|[^\s;]++))?"
_PHRASES = (
    # An HTTP header. Alone, `bearer` may be followed by `bonds`.
    rf"""\bauthorization["']?\s{{0,8}}+[:=]\s{{0,8}}+["']?"""
    rf"(?:bearer\s++(?!tokens?\b)|(?:basic|token)\s++{_LOOKS_RANDOM}){_TOKEN}",
    rf"\bbearer\s++{_LOOKS_RANDOM}{_TOKEN}",
    # SQL for an account. In prose, rows are `identified by` their key.
    rf"(?P<sql>\b(?:(?:create|alter)\s++(?:user|role)\s++(?:if\s++(?:not\s++)?exists\s++)?"
    rf"|(?:link\s++{_ACCOUNT}connect\s++|grant\s++(?:{_ACCOUNT}){{1,16}}?)to\s++){_ACCOUNT})"
    rf"""(?:{_IDENTIFIED_BY}|(?:with\s++)?(?:\w{{1,16}}+\s++)?password\s++(?=')){_SQL_PASSWORD}""",
    rf"\b(?=(?-i:IDENTIFIED\s++(?:WITH|BY)\s)){_IDENTIFIED_BY}{_SQL_PASSWORD}",
    # Commands that take a password after a one-letter flag.
    rf"(?P<mysql>\b(?:mysql|mariadb)[\w-]{{0,16}}+(?: (?!(?-i:-p))\S{{1,256}}+){{0,16}}+)"
    rf" (?-i:-p)(?:{_IN_QUOTES}|\S++)",
    rf"(?P<curl>\bcurl(?: (?!-u|--user )\S{{1,256}}+){{0,16}}+) (?:-u ?|--user )"
    rf"(?:{_IN_QUOTES}|\S++)",
)
_PHRASE = re.compile("|".join(_PHRASES), re.IGNORECASE)
_PHRASE_WORDS = ("bearer", "authorization", "identified", "password", " -p", "curl ")
"""Every phrase has one of these, which are far quicker to look for."""
_IDENTIFIED_BY_IN_A_NAME = re.compile(
    rf"""(?i)\b{_IDENTIFIED_BY}(?:(?=["'])|{_LOOKS_RANDOM}){_SQL_PASSWORD}"""
)
_PROPERTY = re.compile(
    r"(?:(?<=;) *+(?P<spaced>[\w.%-]{1,64}+(?: [\w.%-]{1,64}+){1,2})"
    r"|(?<![\w.%-])(?P<key>[\w.%-]{1,128}+(?:\[\w{1,64}+\])?)) *+="
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# A key is matched as its words in lower case, each after a `_`: `_api_key`, or `_apikey`.
_IS_PASSWORD = re.compile(rf"(?:{_PASSWORD_WORD}|_(?:db|user)?_?(?:pass|pw)|bindpw|log_?data)\Z")
_IS_SECRET = re.compile(
    rf"{_IS_PASSWORD.pattern}|pass_word\Z|_account_key_|_auth\Z"
    r"|(?:secret|token|signature|credentials?|authorization|jaas_?config|odbc_?connect|user_?info"
    r"|(?:api|app|application|access|account|auth|client|encryption|instrumentation|license|master"
    r"|priv|private|pvt|secret|shared|subscription)_?key(?:_?id)?)"
    r"(?:_?(?:base|b|hex|json|info|value|string|content))?\Z"  # `_base` is what is left of base64
)
_IS_SECRET_IN_URL = re.compile(
    rf"{_PASSWORD_WORD}|secret(?!ar)|credential|cookie|session(?:_?id)?\Z|_o?auth(?!or)"
    r"|(?<!partition)(?<!primary)(?<!sort)(?<!row)(?<!group)_key\Z"
    r"|\A_(?:sig|sas|code|jwt|pat|bearer|hmac)\Z"
)
# The next two say who connects, or how, and never to what. Were they kept, one table would have a
# name for each of its clients, and for each signed link to it.
_IS_CLIENT_OPTION = re.compile(
    r"_(?:ssl|tls|cert|encrypt|trust|pool|kerberos|krb|private_?key|key_?store|client_?id)|ssl\Z"
    r"|timeout|keep_?alive|retry|retries|reconnect|time_?zone|charset|encoding"
    r"|\A_(?:user_?(?:name|id)?|uid|login|principal|role|warehouse|driver|loc|w|use_?unicode"
    r"|app(?:lication)?_?(?:name|intent)?|parse_?time|read_?only|(?:access_?|transport_?)?mode"
    r"|integrated_?security|multi_?subnet_?failover|rewrite_?batched\w*|zero_?date_?time\w*)\Z"
)
_IS_PART_OF_SIGNATURE = re.compile(
    r"\A_(?:x_amz\w*|x_goog\w*|google_access_id|key_pair_id|expires|policy"
    r"|s[eiprstv]|spr|srt|sip|sdd|sk(?:oid|tid|[estv]))\Z"  # Azure's shared access signatures
)
_SIGNED = re.compile(r"(?i)[?&;-]sig(?:nature)?=")
_KEY = r" *+[\w.% -]{1,128}+="
_VALUE_ENDS = {
    "&": rf"&{_KEY}|\s",
    ";": rf";{_KEY}|;\s*+\Z",
    ",": rf",{_KEY}|\)(?![^(/,])|\s",
    " ": rf"(?<!\\)\s|;|[&,]{_KEY}",
}
"""Where a value ends, by the separator in use. People do not escape it in a password."""
_UNCLOSED = r"""|['"].*+"""
_OR_CLOSING_QUOTE = {False: "", True: r"""|["'](?![^.\s,)\]])"""}
_VALUES = {
    (separator, in_quotes): re.compile(
        rf"(?s) *+(?:{_QUOTED}{'' if in_quotes else _UNCLOSED})?"
        rf"(?:(?!{end}|{_NEXT_URL}{or_quote}).)*+"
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
_WORD_THAT_MAY_HOLD_SECRET = re.compile(r"(?<!\S)[^\s@=%]*+[@=%]\S*+")


def clean_namespace(text: str) -> str:
    """Cut users and secrets from an address. Here even `u:pw@host` is a user and a password."""
    if not may_hold_secret(text):
        return text
    return _USER_OF_NAMESPACE.sub("", clean_name(text))


def clean_name(text: str) -> str:
    """Cut users and secrets from each URL and connection string in a path or a job's name."""
    if not may_hold_secret(text):
        return text
    if _may_hold_phrase(text):
        text = _IDENTIFIED_BY_IN_A_NAME.sub("", _without_phrases(text))
    if "@" in text:
        kept = r"\g<driver>\g<jdbc>\g<tool>\g<command>"
        text = _USER_WITHOUT_URL.sub(kept, _without_url_users(text))
    if "%40" in text:
        text = _ENCODED_USER.sub(r"\1", text)
    if "?" in text:  # elsewhere than on the web, a lone `?` is a wildcard
        text = _BARE_QUERY.sub(r"\1", text)
    text = _without_settings(text)
    return _without_properties(text) if "=" in text else text


def clean_prose(text: str) -> str:
    """Cut users and secrets from a description, word by word, so that its sentences stay whole."""
    if _may_hold_phrase(text):
        text = _without_phrases(text)
    if "@" not in text and "=" not in text and "%40" not in text:
        return text
    return _WORD_THAT_MAY_HOLD_SECRET.sub(lambda word: clean_name(word[0]), text)


def _may_hold_phrase(text: str) -> bool:
    return any(map(text.lower().__contains__, _PHRASE_WORDS))


def _without_phrases(text: str) -> str:
    """Cut each secret that only the words before it give away, as in `Bearer x`."""
    return _PHRASE.sub(r"\g<sql>\g<mysql>\g<curl>", text)


def _words(key: str) -> str:
    return "".join(f"_{word}" for word in _WORD.findall(unquote(key))).lower()


def _without_settings(text: str) -> str:
    pieces: list[str] = []
    done = position = 0
    while found := _SETTING.search(text, position):
        position = found.end()
        if _IS_SECRET.search(_words(found["flag"] or found["key"] or found["word"])):
            pieces.append(text[done : found.start()])
            done = position = position + len(_match(_SETTING_VALUE, text, position))
    return "".join(pieces) + text[done:]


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
    may_be_login = (":" in authority or "oracle" in scheme) and not (
        _KNOWN_PORT.search(authority) and "@" not in authority
    )
    is_bucket = scheme.startswith("s3") and "@" not in authority
    if may_be_login and (is_bucket or _DATABASE.search(scheme)):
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
    cut_in_url = [_IS_SECRET_IN_URL]
    cut_in_url += [_IS_CLIENT_OPTION] if is_database or "tcp(" in text else []
    cut_in_url += [_IS_PART_OF_SIGNATURE] if _SIGNED.search(text) else []
    pieces: list[str] = []
    done = position = 0
    while found := _PROPERTY.search(text, position):
        start, position = found.span()
        key = _words(found["spaced"] or found["key"])
        before = text[start - 1 : start] if start else " "
        before = ";" if before == " " and text[start - 2 : start - 1] == ";" else before
        in_url = before in "?&" or (before in ";#" and first_url < start)
        # After a `/` it is Teradata's first property, or else a folder of a partitioned table.
        is_cut = (
            _IS_SECRET.search(key) if before != "/" else is_database and _IS_PASSWORD.search(key)
        )
        if is_cut or (in_url and any(kind.search(key) for kind in cut_in_url)):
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
