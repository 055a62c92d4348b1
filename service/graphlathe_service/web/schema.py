"""The parts of the OpenAPI document that FastAPI cannot derive, because the routes stream their bodies."""

from typing import Any

from graphlathe.options import BaseOptions, CheckOptions, CompareOptions, InspectOptions, JoinOptions
from graphlathe_service.option_fields import OptionField, option_fields
from graphlathe_service.web.accept import Form
from graphlathe_service.web.errors import PROBLEM_JSON

Json = dict[str, Any]
Responses = dict[int | str, Json]

_FILE = {"type": "string", "format": "binary"}
_NO_EXAMPLE = {"example": ""}
"""Without it, Swagger UI sends the word "string" for an optional file after a Reset."""

PROBLEMS: Responses = {
    "default": {
        "description": "An error.",
        "content": {PROBLEM_JSON: {"schema": {"$ref": "#/components/schemas/Problem"}}},
    }
}

FILE_RESPONSES: Responses = {
    200: {"description": "The file.", "content": {Form.MODEL.value: {"schema": _FILE}}},
    206: {"description": "The part that `Range` asked for.", "content": {Form.MODEL.value: {"schema": _FILE}}},
    304: {"description": "`If-None-Match` has the file's ETag."},
}

DOWNLOAD_RESPONSES: Responses = FILE_RESPONSES | {
    200: {"description": "The file.", "content": {form.value: {"schema": _FILE} for form in (Form.MODEL, Form.ZIP)}}
}

JOB_RESPONSES: Responses = {200: {"content": {"text/html": {"schema": {"type": "string"}}}}}

_CACHE = {
    "description": "`hit` if the result of an earlier, equal request was used, else `miss`.",
    "schema": {"type": "string"},
}

OUTCOME_RESPONSES: Responses = {
    200: {
        "description": "As `Accept` chooses: the bare model, the report, or a zip of all files and the report.",
        # Swagger UI preselects the first, and offers that one as a download.
        "content": {
            Form.MODEL.value: {"schema": _FILE},
            Form.REPORT.value: {"schema": {"$ref": "#/components/schemas/Report"}},
            Form.ZIP.value: {"schema": _FILE},
        },
        "headers": {
            "Link": {"description": "The job, which has the report.", "schema": {"type": "string"}},
            "X-Cache": _CACHE,
            "X-Validation": {"description": "`passed`, `unverified` or `off`.", "schema": {"type": "string"}},
            "X-Ops-Before": {"description": "Ops in the original.", "schema": {"type": "integer"}},
            "X-Ops-After": {"description": "Ops in the result.", "schema": {"type": "integer"}},
        },
    },
    202: {
        "description": "With `Prefer: respond-async`: the job, as soon as the upload is stored.",
        "content": {Form.REPORT.value: {"schema": {"$ref": "#/components/schemas/JobStatus"}}},
        "headers": {
            "Location": {"description": "The job.", "schema": {"type": "string"}},
            "Preference-Applied": {"description": "`respond-async`.", "schema": {"type": "string"}},
            "X-Cache": _CACHE,
        },
    },
}

SPLIT_RESPONSES: Responses = OUTCOME_RESPONSES | {
    200: OUTCOME_RESPONSES[200]
    | {
        "description": "As `Accept` chooses: a zip of all files and the report, or the report.",
        "content": {form.value: OUTCOME_RESPONSES[200]["content"][form] for form in (Form.ZIP, Form.REPORT)},
    }
}

COMPARE_RESPONSES: Responses = OUTCOME_RESPONSES | {
    200: {"description": "The report.", "content": {Form.REPORT.value: OUTCOME_RESPONSES[200]["content"][Form.REPORT]}}
}

_INLINE = {
    "name": "inline",
    "in": "query",
    "description": "Give each entry of the report's `files` a `content`, in base64.",
    "schema": {"type": "boolean", "default": False},
}

_GRAPHS = {
    "name": "graphs",
    "in": "query",
    "description": "Keep each model without its weights, for a viewer, with the changed nodes marked. The job lists "
    "them under `graphs`. By default, every job that has a report does.",
    "schema": {"type": "boolean"},
}

_REPLY = {
    "name": "reply",
    "in": "query",
    "description": "The form of the reply, for a client that cannot set `Accept`.",
    "schema": {"type": "string", "enum": ["model", "report", "zip"]},
}

_PREFER = {
    "name": "Prefer",
    "in": "header",
    "description": "`respond-async` answers 202 without waiting for the job.",
    "schema": {"type": "string"},
}


def job_request(model: type[BaseOptions]) -> Json:
    options = model.model_json_schema()
    if defined := options.pop("$defs", None):  # a reference would start at the root of the whole document
        options["properties"]["metric"]["items"] = defined["Metric"]
    parameters = [_parameter(field, options["properties"][field.name]) for field in option_fields(model)]
    form: Json = {
        "type": "object",
        "required": ["model"],
        "properties": {
            "model": _FILE | {"description": "The model. Its format is recognized from the content."},
            "data": _files("External-data files, each named as the model refers to it."),
            "samples": _files("Inputs to run with: .npz files, pictures or archives of them, or one text a line."),
            "tokenizer": _FILE | _NO_EXAMPLE | {"description": "The model's tokenizer.json, for samples of text."},
            "preprocessor_config": _FILE
            | _NO_EXAMPLE
            | {"description": "The model's preprocessor_config.json, for pictures."},
            "rules": _files("Your own rules, in ONNX text."),
            # Without the example, Swagger UI makes up values, and they would win over the query.
            "options": options | {"description": "Options as JSON. They win over the query.", "example": {}},
        },
    }
    content = {
        "multipart/form-data": {"schema": form, "encoding": {"options": {"contentType": "application/json"}}},
        "application/octet-stream": {"schema": _FILE},
    }
    if model is InspectOptions:
        for part in ("samples", "tokenizer", "preprocessor_config", "rules"):
            del form["properties"][part]
    elif model in (CheckOptions, CompareOptions):
        del form["properties"]["rules"]
    else:
        parameters += [_REPLY, _INLINE]
    if model in (CompareOptions, JoinOptions):
        del content["application/octet-stream"]
        other = {
            "other": _FILE | {"description": "The second model."},
            "other_data": _files("Its external-data files."),
        }
        form["properties"] = {"model": form["properties"]["model"]} | other | form["properties"]
        form["required"].append("other")
    parameters += [_GRAPHS, _PREFER]
    return {"parameters": parameters, "requestBody": {"required": True, "content": content}}


def _files(description: str) -> Json:
    # Without the example, Swagger UI's Reset fills in the word "string".
    return {"type": "array", "items": _FILE | _NO_EXAMPLE, "description": description, "default": []}


def _parameter(field: OptionField, in_json: Json) -> Json:
    if field.repeats:
        schema: Json = {"type": "array", "items": {"type": "string"}}
    else:
        not_null = in_json.get("anyOf", [in_json])[0]  # a query has no null: it leaves the parameter out
        schema = {key: value for key, value in not_null.items() if key not in ("title", "description")}
    markdown = field.description.replace("<", "\\<")  # or Swagger UI takes <name> for a tag
    return {"name": field.name, "in": "query", "description": markdown, "schema": schema}
