"""What a person is told of an exception."""

import logging

from elsai.errors import ConfigError, ElsaiError, StoreError
from elsai.server._conversations.people import Person
from elsai.server._conversations.refusals import Refusal

logger = logging.getLogger("elsai")


def refusal_for(error: Exception, person: Person) -> Refusal:
    """An exception's text may hold anything, so it is for the server's log, and at most for an operator.

    A store's error may name any log, so a tenant's operator gets only those about their own request.
    """
    if isinstance(error, Refusal):
        return error
    if person.is_operator and isinstance(error, ConfigError):
        return Refusal(400, str(error))
    logger.error("A request has failed.", exc_info=error)
    shows_the_cause = person.has_the_token and isinstance(error, ElsaiError)
    text = str(error) if shows_the_cause else "The server has failed. Its log says why."
    return Refusal(503 if isinstance(error, StoreError) else 500, text)
