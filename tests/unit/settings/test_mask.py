from pipeline.settings.mask import masked


def test_every_secret_is_masked(read, tmp_path):
    (tmp_path / "url").write_text("https://chat.example/hunter2")
    settings = read(
        '[redis]\nurl = "redis://host?password=hunter2"\n'
        '[store]\nurl = "postgresql://me:hunter2@host/db"\n[intake]\ntoken = "hunter2"\n'
        '[[sinks]]\nname = "a"\nurl = "https://host/?key=a@hunter2"\nsignature = "outpost"\n'
        'secret = ["hunter2"]\nheaders = {X-Key = "hunter2"}\n'
        '[[sinks]]\nname = "b"\nurl_file = "url"'
    )
    shown = str(masked(settings))
    assert "hunter2" not in shown and "https://chat.example/***" in shown
