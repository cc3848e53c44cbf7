"""The check that comes before any command uses the service."""

from marram.daemon.errors import UserError
from marram.daemon.health import answers
from marram.daemon.home import Connection, Home


def require_service(home: Home) -> Connection:
    connection = home.connection()
    if not answers(home):
        raise UserError(f"Marram does not answer at {connection.endpoint}. Run `sudo marram up`.")
    return connection
