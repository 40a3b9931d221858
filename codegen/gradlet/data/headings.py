"""What the names in a table's header say about their columns."""

import re

_UNIT = r"(ms|us|ns|s|sec|secs|seconds|millis|micros|utc|unix|epoch)"
_INDEX = re.compile(
    rf"((unix|epoch|elapsed|utc|system)?(time|timestamp|datetime|uptime)|date|millis|micros|elapsed|secondselapsed)"
    rf"{_UNIT}?|index|idx|unnamed0|(row|sample)(id|no|nr|number|index)"
)
_MAYBE_INDEX = re.compile(rf"(t|ts)?{_UNIT}?|id|n|no|nr|row|sample|seq|frame|tick|ticks|counter|zeit")
_NOTES = re.compile(r"(note|remark|comment|description|file|filename|path)s?")
_LABEL = re.compile(r"(label|labels|class|target|category|activity|gesture)(id|name|index)?")


def normalized(name: str) -> str:
    """A name without its case, punctuation and bracketed unit."""
    return re.sub(r"[\W_]+", "", re.sub(r"[(\[]\D*[)\]]", "", name)).casefold()


def names_index(name: str) -> bool:
    """Whether this is surely a timestamp or a row number."""
    return bool(_INDEX.fullmatch(normalized(name)))


def may_name_index(name: str) -> bool:
    """Also true for no name, and for names that inputs have too: `t` is a temperature and `id` a current."""
    return names_index(name) or bool(_MAYBE_INDEX.fullmatch(normalized(name)))


def names_label(name: str) -> bool:
    return bool(_LABEL.fullmatch(normalized(name)))


def names_notes(name: str) -> bool:
    return bool(_NOTES.fullmatch(normalized(name)))


def is_known(name: str) -> bool:
    """Whether this is a name that only a header would hold."""
    return names_label(name) or names_index(name)
