"""A stand-in for the node's Flight SQL door: a real Flight server in front of a `Node`."""

import http.cookies
import re
import secrets

import duckdb
import pyarrow
from google.protobuf import any_pb2, wrappers_pb2
from pyarrow import flight

from tests.peers.process import free_port

_COOKIE = "acl_session"
_PREFIX = "ACL NATIVE "
_DRAINING = "acl: node is draining - not accepting new sessions"
_QUERY = "arrow.flight.protocol.sql.CommandStatementQuery"


class Door:
    """Serves `node` on loopback to the holders of a token that `accepts` takes.

    With a trustme `authority` it speaks TLS. `statements` lists what was run. `scope` is the
    admin bundle of the token's roles, `granted` their single objects of `platform`, and `group` a
    resource group that they are not in.
    """

    def __init__(self, node, *, authority=None, accepts=lambda token: token == "node-token"):
        self.node = node
        self.accepts = accepts
        self.scope = "passthrough"
        self.granted = set()
        self.group = None
        self.sessions = set()
        self.statements = []
        self.authority = authority
        self._scheme = "grpc+tls" if authority else "grpc"
        self._port = free_port()
        self._server = None

    @property
    def endpoint(self):
        return f"{self._scheme}://127.0.0.1:{self._port}"

    def __enter__(self):
        self.open()
        return self

    def __exit__(self, *_):
        self.close()

    def open(self):
        certificates = []
        if self.authority:
            leaf = self.authority.issue_cert("127.0.0.1")
            pair = leaf.cert_chain_pems[0].bytes(), leaf.private_key_pem.bytes()
            certificates.append(flight.CertKeyPair(*pair))
        self._server = _Server(
            self,
            location=self.endpoint,
            tls_certificates=certificates,
            middleware={"session": _Sessions(self)},
        )

    def close(self):
        if self._server:
            self._server.shutdown()
        self._server = None
        self.sessions.clear()

    def restart_node(self):
        self.close()
        self.node.restart()
        self.open()


class _Sessions(flight.ServerMiddlewareFactory):
    def __init__(self, door):
        self._door = door

    def start_call(self, info, headers):
        door = self._door
        scheme, _, token = "".join(headers.get("authorization", [])).partition(" ")
        if scheme != "Bearer" or not door.accepts(token):
            raise flight.FlightServerError("acl: authentication failed")
        cookie = http.cookies.SimpleCookie("; ".join(headers.get("cookie", []))).get(_COOKIE)
        if cookie and cookie.value not in door.sessions:
            raise flight.FlightServerError("acl: this session is no longer usable - reconnect")
        if cookie:
            return _Session(cookie.value)
        if door.node.draining:
            raise flight.FlightUnavailableError(_DRAINING)
        if door.group:
            raise flight.FlightUnavailableError(
                f'acl: this node serves resource group "{door.group}" - '
                "no resource group serves your roles (and there is no default group)"
            )
        door.sessions.add(session := secrets.token_hex(8))
        return _Session(session)


class _Session(flight.ServerMiddleware):
    def __init__(self, name):
        self.name = name

    def sending_headers(self):
        return {"set-cookie": f"{_COOKIE}={self.name}"}


class _Server(flight.FlightServerBase):
    def __init__(self, door, **options):
        self._door = door
        self._schemas = {}
        super().__init__(**options)

    def get_flight_info(self, context, descriptor):
        command = any_pb2.Any.FromString(descriptor.command)
        if command.TypeName() != _QUERY:
            raise NotImplementedError(command.TypeName())
        # The query is field 1 of the command, as the value is of a StringValue.
        sql = wrappers_pb2.StringValue.FromString(command.value).value
        self._authorize(sql)
        sql = sql.removeprefix(_PREFIX)
        shape = re.sub(r"seq > \d+", "", sql)  # each scan has other bounds
        if shape not in self._schemas or "platform." in sql:  # a test may alter those
            self._schemas[shape] = self._run(f"FROM ({sql}) LIMIT 0").schema
        schema = self._schemas[shape]
        return flight.FlightInfo(schema, descriptor, [flight.FlightEndpoint(sql, [])], -1, -1)

    def _authorize(self, sql):
        door = self._door
        if door.scope == "passthrough" and (sql.startswith(_PREFIX) or "acl_" not in sql):
            return
        if sql.startswith(_PREFIX) and (door.scope or door.granted):
            refusal = (
                "acl admin: native SQL outside the virtual catalog requires a passthrough scope"
            )
        elif sql.startswith(_PREFIX):
            refusal = "acl admin: the principal has no ACL administration scope"
        elif "acl_" in sql:
            refusal = "acl: this function is not allowed"
        elif missing := set(re.findall(r"platform\.\w+", sql)) - door.granted:
            refusal = f'acl: no access to object "{missing.pop()}"'
        else:
            return
        raise flight.FlightServerError(refusal)

    def do_get(self, context, ticket):
        """As on the node, a statement runs only when its result is fetched."""
        sql = ticket.ticket.decode()
        table = self._run(sql)
        self._door.statements.append(sql)
        if 0 < (cap := self._door.node.max_result_rows) < len(table):
            raise flight.FlightServerError(f"acl: the result exceeds acl_max_result_rows ({cap})")
        return flight.RecordBatchStream(table)

    def do_action(self, context, action):
        if action.type != "CloseSession":
            raise NotImplementedError(action.type)
        self._door.sessions.discard(context.get_middleware("session").name)
        return [wrappers_pb2.Int32Value(value=1).SerializeToString()]

    def _run(self, sql):
        try:
            with self._door.node.cursor() as cursor:
                return cursor.sql(sql).to_arrow_table()
        except (duckdb.Error, OSError) as error:
            raise pyarrow.ArrowInvalid(f"acl: {error}") from None
