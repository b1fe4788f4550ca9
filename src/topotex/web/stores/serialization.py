"""Serializers that own the keys of a workspace's journals and label files."""

from typing import Any

from topotex.web.annotations import Edit, Label, Stroke

type JsonObject = dict[str, Any]

# What a deserializer raises for a record of another structure.
RECORD_ERRORS = (ValueError, KeyError, TypeError, AttributeError)


def _omit_unset(record: JsonObject) -> JsonObject:
    return {key: value for key, value in record.items() if value is not None}


def _serialize_stroke(stroke: Stroke) -> JsonObject:
    record = {"id": stroke.id, "label": stroke.label, "size": stroke.diameter}
    return _omit_unset(record | {"points": stroke.points, "rectangle": stroke.is_rectangle or None})


def _deserialize_stroke(record: JsonObject) -> Stroke:
    return Stroke(
        id=record["id"],
        label=record["label"],
        diameter=record["size"],
        points=record["points"],
        is_rectangle=record.get("rectangle", False),
    )


def serialize_edit(edit: Edit) -> JsonObject:
    """Return the journal record of `edit`, which is also its form in the HTTP API."""
    return _omit_unset(
        {
            "add": edit.added_stroke and _serialize_stroke(edit.added_stroke),
            "hide": edit.hidden_ids,
            "show": edit.restored_ids,
            "shape": edit.shape,
            "page": edit.page,
            "id": edit.id,
            "time": edit.time,
            "history": edit.history,
        }
    )


def deserialize_edit(record: JsonObject) -> Edit:
    """Invert `serialize_edit`. An invalid `record` raises one of `RECORD_ERRORS`."""
    return Edit(
        added_stroke=_deserialize_stroke(record["add"]) if "add" in record else None,
        hidden_ids=record.get("hide"),
        restored_ids=record.get("show"),
        shape=record.get("shape"),
        page=record.get("page"),
        id=record.get("id"),
        time=record.get("time"),
        history=record.get("history"),
    )


def serialize_label(label: Label) -> JsonObject:
    """Return the entry of `label` in labels.json or classes.json."""
    record = {"value": label.value, "name": label.name, "colour": label.color}
    return _omit_unset(record | {"removed": label.is_removed or None})


def deserialize_label(record: JsonObject) -> Label:
    return Label(record["value"], record["name"], record["colour"], record.get("removed", False))


def serialize_answer(answer: tuple[int, int | None]) -> JsonObject:
    """Return the record of a point's index and observed label; None retracts an answer."""
    return {"point": answer[0], "label": answer[1]}


def deserialize_answer(record: JsonObject) -> tuple[int, int | None]:
    return record["point"], record["label"]


def serialize_assignment(assignment: tuple[list[str], int | None]) -> JsonObject:
    """Return the record of image keys and their class; None retracts their assignment."""
    return {"images": assignment[0], "class": assignment[1]}


def deserialize_assignment(record: JsonObject) -> tuple[list[str], int | None]:
    return record["images"], record["class"]
