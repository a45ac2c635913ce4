import shutil

from pipeline.settings.schema import Settings
from procs.runtime.state_dir import StateDir


def test_a_folder_that_is_removed_while_it_is_claimed_is_not_intact(tmp_path, monkeypatch):
    state = StateDir(Settings(state_dir=str(tmp_path / "state")))
    with state.claim():
        assert state.is_intact()
    monkeypatch.setattr(state, "_make_run_folder", lambda: shutil.rmtree(state.path))
    with state.claim():
        assert not state.is_intact()
