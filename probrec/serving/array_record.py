"""The user's own arrays in a model file."""

from probrec.data.arrays import Arrays, SideArray
from probrec.data.requests import Request
from probrec.data.vocabulary import Vocabulary
from probrec.serving import storage
from probrec.serving.records import describe, rebuild
from probrec.serving.storage import Json


def describe_arrays(side_arrays: Arrays, arrays: storage.Arrays) -> Json:
    return [
        {
            "side": key.kind,
            "name": key.name,
            "owners": array.owners.ids.tolist(),
            "values": describe(array.values, f"arrays/{number}", arrays),
            "columns": None if array.columns is None else [array.columns.ids.tolist(), array.columns.role],
        }
        for number, (key, array) in enumerate(side_arrays.items())
    ]


def rebuild_arrays(described: Json, arrays: storage.Arrays) -> Arrays:
    side_arrays = {}
    for record in described:
        owners = Vocabulary(record["owners"], record["side"])
        columns = None if record["columns"] is None else Vocabulary(*record["columns"])
        values = rebuild(record["values"], arrays)
        if values.shape[0] != len(owners) or (columns is not None and values.shape[1] != len(columns)):
            raise ValueError(f"the array {record['name']!r} does not fit its ids")
        side_arrays[Request(record["side"], record["name"])] = SideArray(owners, values, columns)
    return side_arrays
