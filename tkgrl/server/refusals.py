"""Why a request is refused, in plain words and with the field that is at fault."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from tkgrl._utils.errors import UserError, quoted
from tkgrl._utils.progress import Abandoned
from tkgrl.server import questions

# What is said of each of pydantic's kinds of fault. The braces are filled from its context.
_MUST = {
    "int_parsing": "must be a whole number",
    "int_from_float": "must be a whole number",
    "int_type": "must be a whole number",
    "int_parsing_size": "is too large",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
    "string_type": "must be text",
    "list_type": "must be a list",
    "greater_than_equal": "must be at least {ge:,}",
    "less_than_equal": "may be at most {le:,}",
    "literal_error": "must be {expected}",
    "too_long": "may have at most {max_length:,} items",
    "string_too_long": "may have at most {max_length:,} characters",
    "model_attributes_type": "must be an object with a subject, a relation, an object and a time",
    "model_type": "must be an object with a subject, a relation, an object and a time",
    "missing": "is needed",
    "value_error": "{error}",
}
_NO_JSON = "The body must be a JSON object, sent with the Content-Type application/json."


class Refusal(BaseModel):
    """The body of every reply that is no answer."""

    error: str = Field(description="The cause, and the remedy.")
    field: str | None = Field(None, description="The parameter that is at fault, if it is one.")
    suggestions: list[str] = Field([], description="What may have been meant there.")


class Refused(UserError):
    def __init__(
        self, message: str, field: str | None = None, suggestions: Sequence[str] = (), status: int = 400
    ) -> None:
        super().__init__(message)
        self.status, self.body = status, Refusal(error=message, field=field, suggestions=list(suggestions))


REFUSALS = (UserError, HTTPException, RequestValidationError, Abandoned)


@contextmanager
def blaming(field: str) -> Iterator[None]:
    """A user's mistake within the block is one in `field`."""
    try:
        yield
    except UserError as error:
        suggestions = error.body.suggestions if isinstance(error, Refused) else []
        raise Refused(str(error), field, suggestions) from None


def as_refused(error: Exception) -> Refused:
    """`error` is one of `REFUSALS`."""
    if isinstance(error, HTTPException):
        return Refused(error.detail, status=error.status_code)
    if isinstance(error, Abandoned):  # Only a client that is still there reads this.
        return Refused("The server is stopping.", status=503)
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        return _of_fault(fault, fault["loc"][1:])  # The first part says whether it is in the URL or the body.
    return error if isinstance(error, Refused) else Refused(str(error))


def _of_fault(fault: Mapping[str, Any], place: Sequence[str | int]) -> Refused:
    kind, context = fault["type"], fault.get("ctx", {})
    if kind == "json_invalid":
        return Refused(f"The body is not valid JSON, at character {place[0]}.", status=422)
    if not place:
        return Refused(_NO_JSON, status=422)
    field = str(place[0])[:80]
    if kind == "extra_forbidden":
        if field in questions.Lists.model_fields:
            return Refused(f"{field} goes in the JSON body of a POST, as a list.", field, status=422)
        near = difflib.get_close_matches(field, questions.PARAMETERS - {field}, n=1)
        remedy = f"Did you mean {near[0]!r}?" if near else "/docs lists those that it has."
        return Refused(f"This route has no parameter {quoted(field)}. {remedy}", field, status=422)
    what = field
    for part in place[1:]:
        what = f"item {part + 1} of {what}" if isinstance(part, int) else f"the {part} in {what}"
    words = _MUST.get(kind, "cannot be read").format(**context)
    is_shown = isinstance(fault["input"], str | int | float) and kind not in (
        "string_too_long",
        "value_error",
    )
    given = f", not {quoted(fault['input'])}" if is_shown else ""
    return Refused(f"{what} {words}{given}.", field, status=422)
