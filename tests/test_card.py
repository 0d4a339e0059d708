"""The dataset card is shared with its user: we keep our paragraphs current, and never touch theirs."""

import shutil

import pytest
from helpers import FIXTURES, generate

from ocbench_data import DatasetError
from ocbench_data.store.card_text import read_card
from ocbench_data.store.export import export

NOTES = "## Notes\n\nOur lab's notes, in two paragraphs.\n\n```bash\nocb-gen --task mine\n\n\necho done\n```"


def edited(text):
    text = text.replace("---\n", "---\nlicense: cc-by-4.0  # agreed with the lab\n", 1).replace(
        "- ocbench\n", "- ours\n"
    )
    return (
        text.replace("## Loading", "Über die Daten.\n\n## Loading").replace("steps.\n", "steps. Mine.\n")
        + f"\n{NOTES}\n"
    )


@pytest.mark.parametrize("saved_as", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_edits_survive_an_export_and_an_extension_while_the_figures_stay_current(saved_as, blocks, tmp_path):
    root = shutil.copytree(blocks, tmp_path / "data")
    card = root / "README.md"
    card.write_bytes(saved_as(edited(card.read_text())))
    export(root)
    generate(root, episodes=13, val_episodes=3, mistake_probability=0.3)
    text, fields = card.read_text(), read_card(card).fields
    assert "license: cc-by-4.0  # agreed with the lab" in text and fields["tags"][0] == "ours"
    assert text.endswith(f"{NOTES}\n") and "Über die Daten.\n\n## Loading" in text
    assert text.count("A simulated UR5e") == text.count("steps. Mine.") == 1
    assert "| train | 13 |" in text and "| train | 12 |" not in text and "--episodes 12" not in text
    assert len(fields["configs"][0]["data_files"][0]["path"]) == 2
    export(root)
    assert card.read_text() == text


def test_a_card_of_format_version_1_keeps_its_edits_and_gains_no_duplicates(tmp_path):
    plain, changed = (shutil.copytree(FIXTURES / "dataset-v1", tmp_path / name) for name in ("plain", "changed"))
    (changed / "README.md").write_text((changed / "README.md").read_text() + f"\n{NOTES}\n")
    fresh = shutil.copytree(plain, tmp_path / "fresh")
    (fresh / "README.md").unlink()
    texts = [export(root, "me/blocks") and (root / "README.md").read_text() for root in (plain, changed, fresh)]
    assert texts[0] == texts[2] and texts[1] == f"{texts[0]}\n{NOTES}\n"


def test_a_header_that_cannot_be_read_is_named_and_left_as_it_is(blocks, tmp_path):
    root = shutil.copytree(blocks, tmp_path / "data")
    (root / "README.md").write_text(text := "---\nlicense: [oops\n---\nMy notes\n")
    with pytest.raises(DatasetError, match=r"README.md must be UTF-8 text with a valid YAML header"):
        export(root)
    assert (root / "README.md").read_text() == text
