"""For the frameworks that are built on pydantic."""

import copy
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator

from ._core import Core
from ._schema import Schema


def to_core(value: Any) -> Core:
    return value if isinstance(value, Core) else Core.load(value)


# `Any`, or pydantic would look inside the dataclass and find the session.
CoreField = Annotated[Any, PlainValidator(to_core), PlainSerializer(Core.dump)]


def arguments_model(schema: Schema) -> type[BaseModel]:
    """A model that shows the schema, and passes any arguments through.

    Real fields would turn "5" into 5, fill in None for what was left out, and could not have names
    such as `_x` or `model_config`.
    """

    class Arguments(BaseModel):
        model_config = ConfigDict(extra="allow")

        @classmethod
        def model_json_schema(cls, *args: Any, **options: Any) -> Schema:
            return copy.deepcopy(schema)  # Callers edit it.

    return Arguments
