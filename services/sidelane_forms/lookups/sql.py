"""Runs a form's SQL query through SQLAlchemy. Nothing is ever committed."""

import ssl
from collections.abc import Mapping
from functools import lru_cache

import sqlalchemy
from sqlalchemy.exc import DBAPIError, NoSuchModuleError, SQLAlchemyError

from sidelane_core.masking import Masker
from sidelane_forms.errors import EvaluationError
from sidelane_forms.expressions.lookup_protocol import LOOKUP_TIMEOUT_SECONDS, Credential
from sidelane_forms.js_values import JsonObject, JsonValue
from sidelane_forms.lookups.query_binding import bind_sql
from sidelane_forms.lookups.row_conversion import CONNECT_TIMEOUT_SECONDS, MAX_ROWS, convert_records

_DRIVERS = {
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
    "postgres": "postgresql+psycopg2",
    "postgresql": "postgresql+psycopg2",
    "mssql": "mssql+pymssql",
    "oracle": "oracle+oracledb",
}


def run_sql(credential: Credential, text: str, values: Mapping[str, JsonValue]) -> list[JsonObject]:
    try:
        engine = _get_engine(credential)
    except ImportError, NoSuchModuleError:
        raise EvaluationError(
            f"no driver for {credential.db_type} databases is installed"
        ) from None
    statement, parameters = bind_sql(text, values, engine.dialect.name)
    try:
        connection = engine.connect()
    except SQLAlchemyError:
        message = credential.describe_connection_failure("rejected the login or is unreachable")
        raise EvaluationError(message) from None
    try:
        with connection:
            rows = connection.execute(sqlalchemy.text(statement), parameters).mappings()
            return convert_records([dict(row) for row in rows.fetchmany(MAX_ROWS + 1)])
    except DBAPIError as error:
        cause = Masker([credential.password]).mask_text(str(error.orig)).partition("\n")[0]
        raise EvaluationError("the query failed", cause[:300]) from None
    except SQLAlchemyError, ValueError:
        raise EvaluationError("the query cannot be sent, or returns no result set") from None


@lru_cache(maxsize=32)
def _get_engine(credential: Credential) -> sqlalchemy.Engine:
    driver = _DRIVERS.get(credential.db_type, credential.db_type)
    url = sqlalchemy.URL.create(
        driver,
        credential.user,
        credential.password,
        credential.host,
        credential.port,
        credential.db_name or None,
    )
    return sqlalchemy.create_engine(
        url,
        connect_args=_build_connect_args(driver, credential.secure),
        pool_size=4,
        pool_pre_ping=True,
        pool_recycle=600,
        hide_parameters=True,
    )


def _build_connect_args(driver: str, secure: bool) -> JsonObject:
    if driver == _DRIVERS["mysql"]:
        tls = {"ssl": ssl.create_default_context()} if secure else {}
        return {
            "connect_timeout": CONNECT_TIMEOUT_SECONDS,
            "read_timeout": LOOKUP_TIMEOUT_SECONDS,
            **tls,
        }
    if driver == _DRIVERS["postgres"]:
        ca_file = ssl.get_default_verify_paths().cafile
        return {
            "connect_timeout": CONNECT_TIMEOUT_SECONDS,
            "options": f"-c statement_timeout={LOOKUP_TIMEOUT_SECONDS}s",
            "client_encoding": "utf8",
            **({"sslmode": "verify-full", "sslrootcert": ca_file} if secure else {}),
        }
    if secure:
        raise EvaluationError(
            "secure works for postgres, mysql, mariadb and mongodb alone;"
            " set secure: false on the credential to connect without verified TLS"
        )
    return {}
