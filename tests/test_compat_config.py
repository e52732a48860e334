"""MooncakeConfig, from files as people save them and from the environment."""

import pytest

from mooncake_go.compat.mooncake_config import MooncakeConfig

CLEAN = """{
  "local_hostname": "host",
  "metadata_server": "http://meta:8080/metadata#x",
  "master_server_address": "master:50051",
  "global_segment_size": 4294967296,
  "enable_ssd_offload": true
}
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "store.json").write_bytes(text.encode(encoding))
        return MooncakeConfig.from_file(tmp_path / "store.json")

    return read


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("{\n", '// a comment\n{ # another, with a "\n/* and\nmore */'),
        ("true\n", "True,\n"),
        ("true", '"Yes"'),
        ('"host"', '" host "'),
        *(("4294967296", f'"{size}"') for size in ("4294967296", "4gb", "4 GB", "4GiB", "4096.0m")),
    ],
)
def test_other_spellings_read_alike(read, old, new):
    assert read(CLEAN.replace(old, new)) == read(CLEAN)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encodings(read, encoding):
    config = read(CLEAN, encoding)
    assert config.metadata_server == "http://meta:8080/metadata#x"
    assert (config.global_segment_size, config.enable_ssd_offload) == (4 << 30, True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("4294967296", '"1,5GB"', r"store\.json:5: global_segment_size: .*'1,5GB'"),
        ("true", '"maybe"', r"store\.json:6: enable_ssd_offload: .*'maybe'"),
        ('"host"', '""', r"store\.json:2: local_hostname"),
        ('"host",', '"host"', r"store\.json: .* line 3"),
        ("local_hostname", "name", r"store\.json: Missing required config field: local_hostname"),
    ],
)
def test_an_error_names_its_place(read, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(CLEAN.replace(old, new))


def test_a_misspelt_key_gets_a_suggestion(read, caplog):
    read(CLEAN.replace("segment_size", "segmnet_size"))
    assert "store.json:5" in caplog.text
    assert "did you mean 'global_segment_size'?" in caplog.text


def test_the_environment(monkeypatch, read, tmp_path):
    monkeypatch.setenv("MOONCAKE_MASTER", "elsewhere:1")
    monkeypatch.setenv("MOONCAKE_LOCAL_BUFFER_SIZE", "2 kb")
    expected = MooncakeConfig(
        "localhost", "P2PHANDSHAKE", 3355443200, 2048, "tcp", "", "elsewhere:1"
    )
    assert MooncakeConfig.load_from_env() == expected
    monkeypatch.setenv("MOONCAKE_CLIENT_HTTP_PORT", "eighty")
    with pytest.raises(ValueError, match="MOONCAKE_CLIENT_HTTP_PORT"):
        MooncakeConfig.load_from_env()
    monkeypatch.setenv("MOONCAKE_CONFIG_PATH", str(tmp_path / "store.json"))
    assert read(CLEAN) == MooncakeConfig.load_from_env()
