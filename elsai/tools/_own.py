"""The base of elsai's own tools."""

from typing import Any

from msgspec.structs import replace

from elsai.core.data.policy import ToolRules
from elsai.tools._tool import SchemaTool


class OwnTool(SchemaTool):
    """One of elsai's own tools, which leave the world alone, and keep their results small."""

    reaches_outside = False
    """Whether it can act on the world, and so must not really run in a recorded case."""

    def __init__(
        self, name: str, description: str, properties: dict[str, Any], required: list[str], function: Any
    ) -> None:
        schema = {"properties": properties, "required": required, "additionalProperties": False}
        super().__init__(name, description, schema, function, read_only=True)

    def rules(self) -> ToolRules:
        """Its results are never shortened."""
        return replace(super().rules(), pages_itself=True)

    def _check_schema(self) -> None:
        """Its schema is known to be sound, and most runs never call it."""
