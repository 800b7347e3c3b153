"""The screen that describes the API, from its OpenAPI schema, with examples that work on the data served."""

import json
from typing import Any, NamedTuple

from tkgrl.forecasts.predictor import Predictor
from tkgrl.server.links import url
from tkgrl.server.pages import Content
from tkgrl.server.screens.start import first_questions

_TYPES = {"string": "text", "integer": "whole number", "boolean": "true or false"}


class Parameter(NamedTuple):
    name: str
    type: str
    description: str


class Route(NamedTuple):
    method: str
    path: str
    description: str
    parameters: list[Parameter]
    example: str  # A relative URL.
    body: str | None


def docs_screen(schema: dict[str, Any], run: str, predictor: Predictor) -> Content:
    query, models = first_questions(predictor)[0], schema["components"]["schemas"]
    question = {"run": run, "subject": query.subject, "relation": query.relation, "top": 3}
    examples: dict[str, dict[str, Any]] = {
        "/api/outlook": {"run": run, "subject": query.subject, "top": 3},
        "/api/history": {
            "run": run,
            "entity": query.subject,
            "side": "subject" if predictor.dataset.entities.sides else None,
        },
        "/api/names": {"run": run, "text": query.start[:3]},
        "/api/runs": {},
    }
    supposed = {"subject": query.subject, "relation": query.relation, "time": query.time}
    supposed["object"] = predictor.predict(query.subject, query.relation, top=1).answers[0].name
    routes = []
    for path, methods in schema["paths"].items():
        for method, operation in methods.items():
            fields = {each["name"]: each["schema"] for each in operation.get("parameters", [])}
            required = [each["name"] for each in operation.get("parameters", []) if each["required"]]
            body = None
            if method == "post":
                reference = operation["requestBody"]["content"]["application/json"]["schema"]["$ref"]
                in_body = models[reference.split("/")[-1]]["properties"]
                fields = {name: own for name, own in in_body.items() if name not in fields}
                body = json.dumps({"suppose": [supposed]}, ensure_ascii=False)
            about = operation["description"].replace("`", "")
            example = url(path, examples.get(path, question))
            routes.append(Route(method.upper(), path, about, _parameters(fields, required), example, body))
    refusal = _parameters(models["Refusal"]["properties"], [])
    return "docs.html", {"routes": routes, "refusal_fields": refusal}


def _parameters(fields: dict[str, dict[str, Any]], required: list[str]) -> list[Parameter]:
    return [
        Parameter(name, _type(own) + ", required" * (name in required), own.get("description", ""))
        for name, own in fields.items()
    ]


def _type(schema: dict[str, Any]) -> str:
    """In words."""
    if "anyOf" in schema:
        return ", or ".join(_type(each) for each in schema["anyOf"] if each.get("type") != "null")
    if "$ref" in schema:
        return "{subject, relation, object, time}"
    if choices := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        return " or ".join(choices)
    if schema["type"] == "array":
        return f"list of {_type(schema['items'])}"
    bounds = f" from {schema['minimum']:,.0f} to {schema['maximum']:,.0f}" if "maximum" in schema else ""
    return _TYPES[schema["type"]] + bounds
