"""Reads a TOML file into checked sections, and turns each mistake into one message."""

import codecs
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from adspark.engine import session
from adspark.engine.location import Location
from adspark.errors import InputError, nearest
from adspark.serving.values import category_text

_MAX_BYTES = 2**20
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, populate_by_name=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        spelt = {key.strip().lower().replace("-", "_"): value for key, value in values.items()}
        if len(spelt) < len(values):
            raise ValueError("a key is given twice, in different spellings. Remove one.")
        for key in spelt:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {nearest(key, cls.model_fields)}")
        return spelt


def beside_config(path: str, info: ValidationInfo) -> str:
    folder = (info.context or {}).get("folder")
    if not path.strip():
        raise ValueError("it is empty. Give a file, a folder or a glob.")
    if folder is None or re.match(r"/|[A-Za-z][\w+.-]*:/", path):
        return path
    return str(Path(path).expanduser()) if path.startswith("~/") else f"{folder}/{path}"


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"unknown encoding '{name}'. Try UTF-8, UTF-16, ISO-8859-1 or windows-1252.") from None
    return codecs.lookup(name).name.removesuffix("-sig")


def _spelling(value: Any) -> Any:
    return category_text(value) if isinstance(value, str | int | float) else value


Spelling = Annotated[str, BeforeValidator(_spelling)]  # a value of a log, which TOML may give as a number
DataPath = Annotated[str, AfterValidator(beside_config)]


class Table(Section):
    """Where some rows are, and how their files are written."""

    path: DataPath | None = None
    table: str | None = None  # in Spark's catalog
    format: str | None = None
    columns: tuple[str, ...] = ()  # of a file with no header
    missing: tuple[Spelling, ...] = ()
    where: str | None = None
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8"
    decimal: Literal[".", ","] | None = None

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.path and self.table:
            raise ValueError("give either `path` or `table`, not both.")
        return self


S = TypeVar("S", bound=Section)


def load(schema: type[S], uri: str) -> S:
    """A config from the driver's disk or, failing that, from any Hadoop URI."""
    file: Path | Location
    if Path(uri).is_file():
        file = Path(uri).absolute()
        folder, size = f"file:{file.parent}", file.stat().st_size
    else:
        file = Location(session.start(), uri)
        if not file.exists() or file.is_dir():
            raise InputError(f"There is no config file at {uri}. Give a TOML file; `adspark init` drafts one.")
        folder, size = file.parent.uri, file.size
    if size > _MAX_BYTES:
        raise InputError(f"{uri} is over 1 MiB, too large for a config. Give the TOML file, not a log.")
    try:
        values = tomllib.loads(file.read_bytes().decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{uri} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f'{uri} is not valid TOML: {error}. Text goes in straight quotes: key = "text".') from None
    return build(schema, values, origin=uri, folder=folder)


def build(schema: type[S], values: dict[str, Any], origin: str = "config", folder: str | None = None) -> S:
    try:
        return schema.model_validate(values, context={"folder": folder})
    except ValidationError as errors:
        error = errors.errors()[0]
        key = ".".join(part for part in error["loc"][:2] if isinstance(part, str))
        if error["type"] == "missing":
            raise InputError(f"{origin}: {key} is required. Add it.") from None
        problem = error["msg"].removeprefix("Value error, ")
        if error["type"] != "value_error":
            problem = f"{problem[0].lower()}{problem[1:]}, not {error['input']!r}."
        raise InputError(f"{origin}: {f'{key}: ' if key else ''}{problem}") from None
