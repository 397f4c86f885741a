"""A node's keyword arguments are checked as `sealwire.toml` is."""

from pathlib import Path

import pytest
import sealwire


@pytest.mark.parametrize("limit", ["handlers_at_once", "handlers_per_task"])
def test_a_limit_of_no_handlers_is_an_error(tmp_path: Path, limit: str) -> None:
    with pytest.raises(sealwire.Invalid, match=f"{limit}: it must be at least 1"):
        sealwire.Node(tmp_path / "node", **{limit: 0}).start().wait()
    assert not (tmp_path / "node").exists()


def test_names_that_differ_only_in_case_are_an_error(tmp_path: Path) -> None:
    peers = {name: sealwire.Node(tmp_path / str(i)).identity for i, name in enumerate("Bb")}
    with pytest.raises(sealwire.Invalid, match="two peers are named"):
        sealwire.Node(tmp_path / "node", peers=peers).start().wait()


def test_a_root_with_no_patterns_must_still_be_known(tmp_path: Path) -> None:
    with pytest.raises(sealwire.Invalid, match="no peer is named"):
        sealwire.Node(tmp_path, trust={"nobody": []}).start().wait()


def test_what_recover_raises_has_its_own_class(tmp_path: Path) -> None:
    with pytest.raises(sealwire.Invalid, match="has no key"):
        sealwire.Node(tmp_path).recover().wait()
