"""The base of each family of records that is meant to be added to."""

from dataclasses import dataclass, field
from typing import dataclass_transform


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Frozen:
    """Every subclass is a frozen dataclass, so that none can forget the decorator and lose its fields from equality."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)
