"""Updating the generated parts of a card while keeping everything that a person has written in it.

A comment at the top of the text records a hash of each generated paragraph. A paragraph that still has its hash is
replaced when the dataset changes. Any other is the user's, and stays where it is.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from ocbench_data.errors import DatasetError
from ocbench_data.store.checksums import json_digest

RECORD = "<!-- Edits to this card are kept. ocbench-data updates only the paragraphs that still have these hashes:"
OUR_CONFIGS = ("steps", "episodes", "segments")
"""The tables that we list in the header, each of which `datasets` calls a config."""
VERSION_1_PARAGRAPHS = {
    "figures": r"\| split \| episodes \|.*(\n\| (---|train|val) \|.*)+",
    "code": r"```python\nfrom ocbench_data import .*|chunks = ChunkDataset\(load_dataset\(\S+\n```",
    "readers": r"The arrays are Zarr v3 groups .* the header lists(, and `LeRobotDataset` [\w ]+`data/`)?\.",
    "arrays": r"\| array \| type \|.*(\n\|.*)+",
    "command": r"```bash\nocb-gen --task \S+ --episodes \d+ --val-episodes \d+ --seed .*\n```",
}
"""A card of format version 1 has no record, so the paragraphs that can go out of date are known by their form."""


@dataclass
class Card:
    """A README with a YAML header."""

    header: str = ""
    """The header as typed, with its comments."""
    paragraphs: list[str] = field(default_factory=list)
    """The text after the header, cut at blank lines."""
    record: dict[str, str] = field(default_factory=dict)
    """The hash of each generated paragraph, by its name."""

    @property
    def fields(self) -> dict[str, Any]:
        """The header's content."""
        return yaml.safe_load(self.header) or {}

    def __str__(self) -> str:
        record = " ".join([RECORD, *(f"{name}={digest}" for name, digest in self.record.items()), "-->"])
        return "\n\n".join([f"---\n{self.header}---", record, *self.paragraphs]) + "\n"


def read_card(path: Path) -> Card:
    """Return the card in a file, or an empty one if there is no such file."""
    try:
        text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
        header = re.match(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", text, re.DOTALL | re.MULTILINE)
        body = text[header.end() if header else 0 :]
        record = re.search(rf"{re.escape(RECORD)}(.*?)-->\n*", body, re.DOTALL)
        body = (body.replace(record[0], "") if record else body).strip("\n")
        card = Card(header[1] if header else "", body.split("\n\n") if body else [])
        card.record = dict(re.findall(r"(\w+)=(\w+)", record[1])) if record else {}
        if not all(isinstance(config, dict) for config in card.fields.get("configs", [])):
            raise ValueError("each of its configs must be a mapping")
    except (ValueError, AttributeError, TypeError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())
        raise DatasetError(
            f"{path} must be UTF-8 text with a valid YAML header ({cause}): mend it, or delete it to get a new one"
        ) from error
    return card


def updated_card(old: Card, header: dict[str, Any], generated: dict[str, str]) -> Card:
    """Return a card with these generated paragraphs, given by name and in order. An empty one is left out.

    Of the `header`, the `configs` replace our earlier ones, and the other fields are added only if they are missing.
    """
    record = {name: _hash(text) for name, text in generated.items() if text}
    slots: list[tuple[str | None, str]] = []  # each paragraph, with its name if it is ours
    for text in old.paragraphs:
        name = _name_of(text, old) or next((name for name in record if record[name] == _hash(text)), None)
        if name is None:
            slots.append((None, text))
        elif name in record and name not in dict(slots):
            slots.append((name, generated[name]))
    position = 0  # each missing paragraph goes after the generated one that precedes it
    for name in record:
        names = [known for known, _ in slots]
        if name in names:
            position = names.index(name) + 1
        elif old.record.get(name) != record[name]:  # if it is unchanged, the user has reworded or removed it on purpose
            slots.insert(position, (name, generated[name]))
            position += 1
    return Card(_updated_header(old, header), [text for _, text in slots], record)


def _updated_header(old: Card, header: dict[str, Any]) -> str:
    """Return the text of a card's header with our configs replaced, and the user's fields and comments kept."""
    added = {key: value for key, value in header.items() if key not in old.fields}
    if "configs" not in header:  # a model's card has none
        return old.header + (yaml.safe_dump(added, sort_keys=False) if added else "")
    theirs = [config for config in old.fields.get("configs", []) if config.get("config_name") not in OUR_CONFIGS]
    kept = re.sub(r"^configs:.*\n(?:[ -].*\n|\n)*", "", old.header, flags=re.MULTILINE)
    added["configs"] = header["configs"] + theirs
    return kept + yaml.safe_dump(added, sort_keys=False)


def with_additions(card: Card, other: Card) -> Card:
    """Return a card that also has what a person added to another copy of it, such as the one on the Hub."""
    fields = {key: value for key, value in other.fields.items() if key not in card.fields}
    present = set(map(_hash, card.paragraphs))
    paragraphs = [text for text in other.paragraphs if not _name_of(text, other) and _hash(text) not in present]
    header = (yaml.safe_dump(fields, sort_keys=False, allow_unicode=True) if fields else "") + card.header
    return Card(header, card.paragraphs + paragraphs, card.record)


def escaped(value: object) -> str:
    """Return a value as text on one line, with the characters that Markdown or HTML would act on escaped."""
    return re.sub(r"([\\`*_\[\]<>|#&!])", r"\\\1", " ".join(str(value).split()))


def markdown_table(rows: list[list[str]]) -> str:
    """Return a Markdown table whose header is the first row."""
    header, *body = ([escaped(cell) for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))


def code_block(language: str, *lines: str) -> str:
    """Return a Markdown block of code."""
    return "\n".join([f"```{language}", *(" ".join(line.split()) for line in lines), "```"])


def _hash(paragraph: str) -> str:
    return json_digest(paragraph.strip())[:8]


def _name_of(paragraph: str, card: Card) -> str | None:
    """Return the name of one of a card's paragraphs if we wrote it and nobody has changed it."""
    if card.record:
        return next((name for name, digest in card.record.items() if digest == _hash(paragraph)), None)
    return next((name for name, form in VERSION_1_PARAGRAPHS.items() if re.fullmatch(form, paragraph.strip())), None)
